/* The process's table of principals. */
#include "server/runtime/principals/access.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-"
#define FIRST_ENROLLED (GRUN_STRANGER + 1)

const char *const grun_right_names[] = { "call", "graphs", "admin", NULL };

static const char *const built_in[FIRST_ENROLLED] = {
    [GRUN_ANONYMOUS] = "anonymous",
    [GRUN_STRANGER] = "stranger",
};

static struct {
    char name[GRUN_MAX_PRINCIPAL_NAME_BYTES + 1]; /* written before `count` reaches it */
    atomic_uint rights;
} table[GRUN_MAX_PRINCIPALS];
static _Atomic grun_principal count = FIRST_ENROLLED;
static pthread_mutex_t enrolling = PTHREAD_MUTEX_INITIALIZER;

bool grun_principal_may(grun_principal principal, unsigned rights)
{
    return principal == GRUN_ANONYMOUS || (table[principal].rights & rights) == rights;
}

grun_status grun_principal_need(grun_principal principal, unsigned rights, const char *to_do,
                                grun_error *err)
{
    for (unsigned i = 0; grun_right_names[i]; i++)
        if (!grun_principal_may(principal, rights & 1U << i))
            return grun_fail(err, GRUN_PERMISSION_DENIED,
                             "\"%s\" may not %s: that needs the right \"%s\"",
                             grun_principal_name(principal), to_do, grun_right_names[i]);
    return GRUN_OK;
}

const char *grun_principal_name(grun_principal principal)
{
    return principal < FIRST_ENROLLED ? built_in[principal] : table[principal].name;
}

grun_principal grun_principal_count(void)
{
    return count;
}

bool grun_principal_find(const char *name, grun_principal *out)
{
    for (grun_principal at = FIRST_ENROLLED; at < count; at++)
        if (strcmp(name, table[at].name) == 0) {
            *out = at;
            return true;
        }
    return false;
}

static grun_status add(const char *name, grun_principal *out, grun_error *err)
{
    for (size_t i = 0; i < GRUN_COUNT(built_in); i++)
        if (strcmp(name, built_in[i]) == 0)
            return grun_invalid(err, "the name \"%s\" is reserved", built_in[i]);
    if (count == GRUN_MAX_PRINCIPALS)
        return grun_fail(err, GRUN_RESOURCE_EXHAUSTED, "the limit is %d principals",
                         GRUN_MAX_PRINCIPALS - FIRST_ENROLLED);
    memcpy(table[count].name, name, strlen(name));
    *out = count++;
    return GRUN_OK;
}

grun_status grun_principal_enrol(const char *name, grun_principal *out, grun_error *err)
{
    size_t length = strspn(name, NAME_LETTERS);
    if (!length || name[length] || length > GRUN_MAX_PRINCIPAL_NAME_BYTES ||
        strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return grun_invalid(err, "a principal's name is 1 to %d letters, digits, '_', '.' and '-'",
                            GRUN_MAX_PRINCIPAL_NAME_BYTES);
    pthread_mutex_lock(&enrolling);
    grun_status status = grun_principal_find(name, out) ? GRUN_OK : add(name, out, err);
    pthread_mutex_unlock(&enrolling);
    return status;
}

void grun_principal_grant(grun_principal principal, unsigned rights)
{
    table[principal].rights = rights;
}
