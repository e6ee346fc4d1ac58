/* Making homes, checking them and replacing them. Homes form a list that only grows, so a call
 * finds one without a lock, and a session may point into one. */
#include "client/transport/homes.h"

#include <stdio.h>

#include "common/id.h"

struct grun_home {
    grun_home *older;
    int replica; /* 0 unless there is a proxy */
    Graphrun__Lifetime lifetime;
    char lease_id[GRUN_ID_DIGITS + 1];
    _Atomic(grun_lease *) lease; /* NULL if there is none, or no more */
    atomic_bool ended;
    atomic_uint sound_at; /* the channel's count of mishaps when this last proved to be there */
};

static void end(grun_home *home)
{
    home->ended = true;
    grun_lease_close(atomic_exchange(&home->lease, NULL));
}

static void home_free(grun_home *home)
{
    if (home)
        end(home);
    grun_free(home);
}
GRUN_DEFINE_AUTO(grun_home, home_free)

/* Releasing nothing shows whether a daemon is there. */
static grun_status knock(grun_exchange *exchange, grun_error *err)
{
    Graphrun__ReleaseHandlesRequest nothing = GRAPHRUN__RELEASE_HANDLES_REQUEST__INIT;
    return grun_exchange_call(exchange, &nothing.base, NULL, NULL, err);
}

static grun_status take_lease(const grun_client_options *options, grun_exchange *exchange,
                              grun_home *home, grun_error *err)
{
    grun_lease *lease;
    GRUN_TRY(grun_lease_open(exchange, options->grace_ms, options->patience_ms, &lease, err));
    home->lease = lease;
    snprintf(home->lease_id, sizeof home->lease_id, "%s", grun_lease_id(lease));
    home->lifetime.until_case = GRAPHRUN__LIFETIME__UNTIL_LEASE;
    home->lifetime.lease = home->lease_id;
    if (exchange->answered_by && exchange->answered_by != grun_id_replica(home->lease_id))
        return grun_fail(err, GRUN_FAILED_PRECONDITION,
                         "the proxy's replica %d was not started with --replica %d",
                         exchange->answered_by, exchange->answered_by);
    return GRUN_OK;
}

/* The proxy chooses if `replica` is 0. */
static grun_status home_new(const grun_homes *homes, int replica, grun_exchange *exchange,
                            grun_home **out, grun_error *err)
{
    GRUN_AUTO(grun_home) home = grun_alloc(1, sizeof *home);
    if (!home)
        return grun_no_memory(err, "a lease");
    *home = (grun_home){ .lifetime = GRAPHRUN__LIFETIME__INIT,
                         .sound_at = grun_channel_mishaps(homes->channel) };
    const grun_client_options *options = homes->options;
    if (options->no_lease && options->idle_ms) {
        home->lifetime.until_case = GRAPHRUN__LIFETIME__UNTIL_IDLE_MS;
        home->lifetime.idle_ms = options->idle_ms;
    }
    exchange->place.replica = replica;
    GRUN_TRY(options->no_lease ? knock(exchange, err) : take_lease(options, exchange, home, err));
    home->replica = exchange->answered_by;
    *out = GRUN_MOVE(home);
    return GRUN_OK;
}

grun_status grun_homes_open(grun_homes *homes, grun_error *err)
{
    GRUN_SCOPED(grun_exchange)
    exchange =
        grun_exchange_begin(homes->channel, (grun_call_options){ homes->options->patience_ms });
    grun_home *home;
    GRUN_TRY(home_new(homes, homes->options->replica, &exchange, &home, err));
    homes->current = homes->newest = home;
    homes->proxied = home->replica != 0;
    return GRUN_OK;
}

void grun_homes_close(grun_homes *homes)
{
    for (grun_home *home = homes->newest; home; home = home->older)
        end(home);
}

void grun_homes_clear(grun_homes *homes)
{
    for (grun_home *home = homes->newest, *older; home; home = older) {
        older = home->older;
        home_free(home);
    }
}

int grun_homes_replica(const grun_homes *homes)
{
    return homes->current->replica;
}

static grun_home *find(const grun_homes *homes, int replica)
{
    grun_home *home = homes->newest;
    while (home && (home->replica != replica || home->ended))
        home = home->older;
    return home;
}

static grun_status ask(const grun_home *home, grun_exchange *exchange, grun_error *err)
{
    exchange->place.replica = home->replica;
    return *home->lease_id ? grun_lease_renew(exchange, home->lease_id, err) : knock(exchange, err);
}

/* GRUN_NOT_FOUND if its lease has ended, and GRUN_UNAVAILABLE if it is out of reach. */
static grun_status check_on(grun_home *home, grun_exchange *exchange, grun_error *err)
{
    unsigned mishaps = grun_channel_mishaps(exchange->channel);
    grun_status status = ask(home, exchange, err);
    /* A connection that broke while it was idle fails the next call, and no other. */
    if (status == GRUN_UNAVAILABLE) {
        grun_exchange_redial(exchange);
        status = ask(home, exchange, err);
    }
    if (status == GRUN_OK)
        home->sound_at = mishaps;
    if (status == GRUN_NOT_FOUND)
        end(home);
    return status;
}

/* Gives `made`, unless the client has a sound home on that replica, as after a race. */
static grun_home *enlist_take(grun_homes *homes, grun_home *made)
{
    pthread_mutex_lock(&homes->lock);
    grun_home *home = find(homes, made->replica);
    if (!home || home->sound_at < made->sound_at) {
        made->older = homes->newest;
        homes->newest = home = GRUN_MOVE(made);
    }
    pthread_mutex_unlock(&homes->lock);
    home_free(made);
    return home;
}

/* Gives a home on `replica`, or on any if that is 0 and there is a proxy. */
static grun_status establish(grun_homes *homes, int replica, grun_exchange *exchange,
                             grun_home **out, grun_error *err)
{
    GRUN_TRY(home_new(homes, replica, exchange, out, err));
    *out = enlist_take(homes, *out);
    return GRUN_OK;
}

static grun_status find_sound(grun_homes *homes, int replica, grun_check check,
                              grun_exchange *exchange, grun_home **out, grun_error *err)
{
    grun_home *home = *out = find(homes, replica);
    grun_status status = home ? GRUN_OK : GRUN_NOT_FOUND;
    if (home &&
        (check == GRUN_CHECK_ALWAYS || home->sound_at != grun_channel_mishaps(homes->channel)))
        status = check_on(home, exchange, err);
    return status == GRUN_NOT_FOUND ? establish(homes, replica, exchange, out, err) : status;
}

/* A replica that is frozen counts as lost too, once the client's patience has run out. */
static grun_status find_or_move(grun_homes *homes, int replica, grun_check check,
                                grun_exchange *exchange, grun_home **out, grun_error *err)
{
    grun_call_options options = exchange->options;
    options.timeout_ms = homes->options->patience_ms;
    GRUN_SCOPED(grun_exchange) brief = grun_exchange_begin(homes->channel, options);
    if (exchange->stop.deadline_ms)
        brief.stop.deadline_ms = GRUN_MIN(brief.stop.deadline_ms, exchange->stop.deadline_ms);
    grun_status status = find_sound(homes, replica, check, &brief, out, err);
    bool lost = status == GRUN_UNAVAILABLE || status == GRUN_DEADLINE_EXCEEDED;
    return lost ? establish(homes, 0, exchange, out, err) : status;
}

static grun_status find_current(grun_homes *homes, grun_check check, grun_exchange *exchange,
                                grun_home **out, grun_error *err)
{
    grun_home *was = homes->current;
    grun_status status = homes->proxied && !homes->options->replica
                             ? find_or_move(homes, was->replica, check, exchange, out, err)
                             : find_sound(homes, was->replica, check, exchange, out, err);
    /* Threads that move at once must end up together. */
    if (status == GRUN_OK && *out != was &&
        !atomic_compare_exchange_strong(&homes->current, &was, *out))
        *out = was;
    return status;
}

grun_status grun_homes_settle(grun_homes *homes, int replica, grun_check check,
                              grun_exchange *exchange, grun_error *err)
{
    grun_home *home;
    grun_error why; /* `err` must be untouched by what is overcome */
    if (replica ? find_sound(homes, replica, check, exchange, &home, &why)
                : find_current(homes, check, exchange, &home, &why))
        return (*err = why).status;
    exchange->place = (grun_place){ home->replica, &home->lifetime };
    return GRUN_OK;
}
