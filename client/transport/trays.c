/* Opening, mapping and reusing trays. */
#include "client/transport/trays.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define RETRY_MS 10000

void grun_tray_unmap(grun_own_tray *tray)
{
    if (tray->memory.data)
        munmap(tray->memory.data, tray->memory.size_bytes);
    *tray = (grun_own_tray){ 0 };
}

void grun_trays_clear(grun_trays *trays)
{
    while (trays->idle_count)
        grun_tray_unmap(&trays->idle[--trays->idle_count]);
}

static bool leads_to_tray(const char *link, const char *tag)
{
    char wanted[128], found[sizeof wanted] = "";
    snprintf(wanted, sizeof wanted, "/memfd:" GRUN_TRAY_PREFIX "%.64s (deleted)", tag);
    return readlink(link, found, sizeof found - 1) > 0 && strcmp(found, wanted) == 0;
}

/* The numbers may be those of another machine, so nothing is opened unless it has the tray's name,
 * nor mapped unless it is still that file and cannot shrink. */
static char *map(const Graphrun__OpenTrayResponse *reply, size_t size_bytes)
{
    char link[64];
    snprintf(link, sizeof link, "/proc/%d/fd/%d", reply->pid, reply->fd);
    int fd = leads_to_tray(link, reply->tag) ? open(link, O_RDWR | O_CLOEXEC | O_NOCTTY) : -1;
    if (fd < 0)
        return NULL;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    struct stat info;
    int seals = fcntl(fd, F_GET_SEALS);
    char *data = MAP_FAILED;
    if (leads_to_tray(link, reply->tag) && seals >= 0 && seals & F_SEAL_SHRINK &&
        !fstat(fd, &info) && (size_t)info.st_size == size_bytes)
        data = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    return data == MAP_FAILED ? NULL : data;
}

bool grun_tray_open(grun_exchange *exchange, size_t wanted_bytes, grun_own_tray *out)
{
    Graphrun__OpenTrayRequest request = GRAPHRUN__OPEN_TRAY_REQUEST__INIT;
    for (request.size_bytes = GRUN_TRAY_LEAST_BYTES; request.size_bytes < wanted_bytes;)
        request.size_bytes *= 2;
    GRUN_SCOPED(grun_arena) arena = { 0 };
    Graphrun__OpenTrayResponse *reply;
    grun_error ignored;
    if (grun_exchange_call(exchange, &request.base, &arena, &reply, &ignored) != GRUN_OK)
        return false;
    char *data = map(reply, request.size_bytes);
    if (!data)
        return false;
    out->memory = (grun_tray){ data, request.size_bytes, .copy = memcpy };
    snprintf(out->id, sizeof out->id, "%s", reply->tray);
    return true;
}

grun_own_tray grun_trays_take(grun_trays *trays, grun_exchange *exchange)
{
    grun_own_tray tray = { 0 };
    pthread_mutex_lock(&trays->lock);
    size_t wanted_bytes = trays->wanted_bytes;
    if (wanted_bytes && trays->idle_count)
        tray = trays->idle[--trays->idle_count];
    bool opens = wanted_bytes > tray.memory.size_bytes && grun_now_ms() >= trays->retry_at_ms;
    pthread_mutex_unlock(&trays->lock);
    if (!opens)
        return tray;

    grun_tray_unmap(&tray);
    if (!grun_tray_open(exchange, wanted_bytes, &tray)) {
        pthread_mutex_lock(&trays->lock);
        trays->retry_at_ms = grun_now_ms() + RETRY_MS;
        pthread_mutex_unlock(&trays->lock);
    }
    return tray;
}

void grun_trays_return(grun_trays *trays, grun_own_tray *tray, size_t wanted_bytes, bool reusable)
{
    tray->memory.used_bytes = tray->memory.wanted_bytes = 0;
    pthread_mutex_lock(&trays->lock);
    trays->wanted_bytes = GRUN_MIN(wanted_bytes, GRUN_TRAY_MOST_BYTES);
    if (reusable && tray->memory.data && trays->idle_count < GRUN_COUNT(trays->idle))
        trays->idle[trays->idle_count++] = GRUN_MOVE(*tray);
    pthread_mutex_unlock(&trays->lock);
    grun_tray_unmap(tray);
}
