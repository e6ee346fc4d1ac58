/* How long connections, handles and private daemons last. */
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/unit/client/fixture.h"

#define TEXT_BYTES 256

/* The test's own time limit ends a wait that is in vain. */
#define AWAIT(condition) \
    while (!(condition)) \
    usleep(10000)

static grun_handle *put(grun_client *client)
{
    grun_array array = grun_test_array("f32[2] 3 4");
    grun_handle *handle;
    grun_error err;
    GRUN_EXPECT_OK(grun_handle_put(client, &array, NULL, &handle, &err), &err);
    return handle;
}

static char *id_of(const grun_handle *handle)
{
    return strncpy(grun_test_alloc(TEXT_BYTES, 1), grun_handle_describe(handle)->id,
                   TEXT_BYTES - 1);
}

static bool exists(grun_client *client, const char *id)
{
    grun_handle *handle = NULL;
    grun_error err;
    grun_status status = grun_handle_borrow(client, id, NULL, &handle, &err);
    GRUN_EXPECT(status == GRUN_OK || status == GRUN_NOT_FOUND, "%s", err.message);
    grun_handle_unref(handle);
    return status == GRUN_OK;
}

static grun_client *connect_unmanaged(const char *address, grun_client_options options)
{
    grun_client *client;
    grun_error err;
    GRUN_EXPECT_OK(grun_client_connect(address, &options, &client, &err), &err);
    return client;
}

GRUN_TEST_LOOP(nobody_listens, 2)
{
    grun_client *client;
    grun_error err;
    grun_client_options options = { .no_lease = _i, .patience_ms = INT32_MAX };
    GRUN_EXPECT_ERROR(grun_client_connect("unix:" EXAMPLE_GRAPH ".absent", &options, &client, &err),
                      &err, GRUN_UNAVAILABLE, ".absent");
    GRUN_EXPECT_ERROR(grun_client_connect("no port", &options, &client, &err), &err,
                      GRUN_INVALID_ARGUMENT, "no port");
}

GRUN_TEST(a_borrowed_handle_feeds_another_clients_session)
{
    grun_client *owner = grun_test_connect(NULL, (grun_client_options){ 0 });
    grun_client *other = grun_test_connect(grun_client_address(owner), (grun_client_options){ 0 });
    grun_handle *original = put(owner), *borrowed;
    grun_error err;
    GRUN_EXPECT_OK(grun_handle_borrow(other, id_of(original), NULL, &borrowed, &err), &err);
    ck_assert_int_eq(grun_handle_describe(borrowed)->array.dims[0], 2);
    grun_test_expect_array(grun_test_fetch(grun_test_session(other),
                                           (grun_feed){ .handle = borrowed },
                                           (grun_fetch){ "total" }),
                           grun_test_array("f32[] 25"));
    grun_handle_unref(borrowed);
    grun_handle_unref(put(other));
    ck_assert(exists(other, id_of(original)));

    GRUN_EXPECT_OK(grun_handle_release(original, NULL, &err), &err);
    ck_assert(!exists(other, id_of(original)));
    GRUN_EXPECT_ERROR(grun_handle_release(original, NULL, &err), &err, GRUN_NOT_FOUND, "handle");
    grun_handle_unref(original);
}

GRUN_TEST(a_dropped_handle_goes_with_the_next_run_or_put)
{
    grun_client *client = grun_test_connect(NULL, (grun_client_options){ 0 });
    grun_session *session = grun_test_session(client);
    grun_handle *first = put(client);
    const char *first_id = id_of(first);
    grun_handle_unref(grun_handle_ref(first));
    grun_handle *second = put(client);
    const char *second_id = id_of(second);
    ck_assert(exists(client, first_id));

    grun_handle_unref(first);
    grun_test_fetch(session, (grun_feed){ .handle = second }, (grun_fetch){ "total" });
    ck_assert(!exists(client, first_id));
    grun_handle_unref(second);
    grun_handle_unref(put(client));
    ck_assert(!exists(client, second_id));
}

GRUN_TEST_LOOP(closing_frees_handles_unless_there_is_no_lease, 2)
{
    bool no_lease = _i;
    grun_client *host = grun_test_connect(NULL, (grun_client_options){ 0 });
    grun_client *guest = connect_unmanaged(
        grun_client_address(host), (grun_client_options){ .no_lease = no_lease, .idle_ms = 99000 });
    grun_handle *handle = put(guest);
    const char *id = id_of(handle);
    ck_assert_int_eq(grun_handle_describe(handle)->idle_ms, no_lease ? 99000 : 0);
    grun_client_close(guest);

    grun_result *result;
    grun_error err;
    GRUN_EXPECT_ERROR(grun_handle_read(handle, NULL, &result, &err), &err, GRUN_FAILED_PRECONDITION,
                      "closed");
    grun_handle_unref(handle);
    ck_assert(exists(host, id) == no_lease);
}

/* A client in a process of its own, made before this one has connected. */
typedef struct peer {
    pid_t pid;
    int orders, answers;
} peer;

/* For each address that it is sent, or "" for a private daemon, it connects, puts a tensor, and
 * answers with its address and the handle's id. That is "" if the lease has already run out. */
static peer fork_peer(int64_t grace_ms)
{
    int orders[2], answers[2];
    ck_assert(pipe(orders) == 0 && pipe(answers) == 0);
    pid_t pid = fork();
    if (pid)
        return (peer){ pid, orders[1], answers[0] };
    for (;;) {
        char text[2][TEXT_BYTES] = { 0 };
        ck_assert(read(orders[0], text[0], TEXT_BYTES) > 0);
        grun_client *client = grun_test_connect(*text[0] ? text[0] : NULL,
                                                (grun_client_options){ .grace_ms = grace_ms });
        grun_array array = grun_test_array("f32[]");
        grun_handle *handle;
        grun_error err;
        snprintf(text[0], TEXT_BYTES, "%s", grun_client_address(client));
        if (grun_handle_put(client, &array, NULL, &handle, &err) == GRUN_OK)
            snprintf(text[1], TEXT_BYTES, "%s", id_of(handle));
        ck_assert(write(answers[1], text, sizeof text) == sizeof text);
    }
}

static void ask_peer(peer other, const char *address, char answer[2][TEXT_BYTES])
{
    ck_assert(write(other.orders, address, strlen(address) + 1) > 0);
    ck_assert(read(other.answers, answer, 2 * TEXT_BYTES) == 2 * TEXT_BYTES);
}

static void kill_peer(peer other)
{
    ck_assert(kill(other.pid, SIGKILL) == 0 && waitpid(other.pid, NULL, 0) == other.pid);
}

GRUN_TEST(a_lease_is_renewed_until_its_client_is_killed)
{
    peer other = fork_peer(1000);
    grun_client *host = grun_test_connect(NULL, (grun_client_options){ 0 });
    char answer[2][TEXT_BYTES];
    /* Only renewal lets a lease outlive its grace period. One that a stalled machine fails to renew
     * rightly ends, so the peer may take another. */
    int tries = 0;
    do {
        ck_assert_int_lt(tries++, 10);
        ask_peer(other, grun_client_address(host), answer);
        sleep(2);
    } while (!*answer[1] || !exists(host, answer[1]));
    kill_peer(other);
    AWAIT(!exists(host, answer[1]));
}

GRUN_TEST(a_private_daemon_ends_with_a_killed_client)
{
    peer other = fork_peer(0);
    char answer[2][TEXT_BYTES];
    ask_peer(other, "", answer);
    ck_assert(grun_test_listener(answer[0]) > 0);
    kill_peer(other);
    const char *folder = dirname(answer[0] + strlen("unix:"));
    AWAIT(rmdir(folder) == 0); /* once the daemon has removed its socket */
}

GRUN_TEST(a_private_daemon_is_private_and_leaves_nothing)
{
    grun_client *client = connect_unmanaged(NULL, (grun_client_options){ .patience_ms = 60000 });
    char address[TEXT_BYTES];
    snprintf(address, sizeof address, "%s", grun_client_address(client));
    pid_t daemon = grun_test_listener(address);
    const char *folder = dirname(address + strlen("unix:"));
    struct stat info;
    ck_assert(daemon > 0 && stat(folder, &info) == 0 && (info.st_mode & 0777) == 0700);

    grun_client_close(client);
    ck_assert(kill(daemon, 0) != 0 && stat(folder, &info) != 0);
}
