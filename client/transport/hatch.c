/* Deciding when a hatch pays, and asking through it. */
#include "client/transport/hatch.h"

#include "common/rpc/hatch.h"
#include "common/rpc/spin.h"

#define QUICK_NS (GRUN_SPIN_US * 1000)
/* Beside a longer run, a call costs nothing to speak of. */
#define LONGEST_RUN_NS 8000000
/* Opening a hatch costs about as much as it saves in so many runs. */
#define EAGER_RUNS_TO_OPEN 10

/* The daemon ends a tray after two seconds without use. */
#define IDLE_NS 1000000000
#define RETRY_NS 2000000000

/* A look at the call costs several times as much as one at the hatch. */
#define LOOKS_FOR_EACH_POLL 8

static grun_hatch *memory_of(const grun_own_hatch *own)
{
    return (grun_hatch *)own->tray.memory.data;
}

/* After a failure, since the daemon may yet write to it. */
static void give_up(grun_own_hatch *own)
{
    grun_tray_unmap(&own->tray);
    own->retry_at_ns = grun_now_ns() + RETRY_NS;
}

/* Waits for the end of a call that has had all its answers. */
static void settle(grun_own_hatch *own)
{
    grun_error ignored;
    if (own->stream.flight && grun_stream_await(&own->stream, &ignored) != GRUN_OK)
        give_up(own);
    grun_stream_clear(&own->stream);
}

void grun_hatches_clear(grun_hatches *hatches, grun_channel *channel)
{
    for (size_t i = 0; i < GRUN_COUNT(hatches->items); i++) {
        grun_own_hatch *own = &hatches->items[i];
        own->stream.exchange = &(grun_exchange){ channel, { .cancelled = true } };
        if (!grun_is_forked())
            settle(own);
        own->stream.exchange = NULL;
        grun_tray_unmap(&own->tray);
    }
}

/* Fails if the daemon has stopped watching. */
static bool ask_again(grun_own_hatch *own, const ProtobufCMessage *request, int64_t now_ns)
{
    grun_hatch *hatch = memory_of(own);
    if (!own->stream.flight || now_ns > own->used_ns + QUICK_NS)
        return false;
    hatch->size_bytes = (uint32_t)protobuf_c_message_pack(request, hatch->message);
    return grun_hatch_move(hatch, GRUN_HATCH_ANSWERED, GRUN_HATCH_ASKED);
}

/* Whether there is a hatch, which no call is using. */
static bool make_ready(grun_own_hatch *own, int64_t now_ns)
{
    settle(own);
    if (now_ns > own->used_ns + IDLE_NS)
        grun_tray_unmap(&own->tray);
    if (!memory_of(own) && own->eager_runs >= EAGER_RUNS_TO_OPEN && now_ns >= own->retry_at_ns) {
        /* An exchange of its own, since a call would disturb what the run has outgoing. */
        GRUN_SCOPED(grun_exchange)
        errand = grun_exchange_begin(own->stream.exchange->channel, own->stream.exchange->options);
        if (!grun_tray_open(&errand, GRUN_HATCH_BYTES, &own->tray))
            give_up(own);
        own->stream.exchange->stop.cancelled |= errand.stop.cancelled;
    }
    return memory_of(own);
}

/* False if the answer is to come by the call. */
static bool await_answer(grun_own_hatch *own)
{
    grun_hatch *hatch = memory_of(own);
    gpr_timespec end = grun_spin_begin();
    for (int looks = 1; !own->was_long && hatch->state == GRUN_HATCH_ASKED && grun_spin_again(end);
         looks++)
        if (looks % LOOKS_FOR_EACH_POLL == 0 && grun_stream_poll(&own->stream))
            break;
    if (grun_hatch_move(hatch, GRUN_HATCH_ASKED, GRUN_HATCH_DOZING)) {
        if (!own->stream.has_ended)
            grun_hatch_doze(hatch, LONGEST_RUN_NS);
        grun_hatch_move(hatch, GRUN_HATCH_DOZING, GRUN_HATCH_LEFT);
    }
    return hatch->state != GRUN_HATCH_LEFT;
}

static grun_status call(grun_own_hatch *own, grun_stream *stream, Graphrun__RunRequest *request,
                        grun_arena *arena, Graphrun__RunResponse **reply, grun_error *err)
{
    int64_t now_ns = grun_now_ns();
    own->stream.exchange = stream->exchange;
    if (!own->eager_runs ||
        protobuf_c_message_get_packed_size(&request->base) > GRUN_HATCH_ROOM_BYTES)
        return grun_stream_call(stream, &request->base, arena, reply, err);
    if (!ask_again(own, &request->base, now_ns)) {
        if (!make_ready(own, now_ns))
            return grun_stream_call(stream, &request->base, arena, reply, err);
        memory_of(own)->state = GRUN_HATCH_ASKED;
        request->hatch = own->tray.id;
        own->stream = (grun_stream){ stream->exchange };
        grun_status status = grun_stream_start(&own->stream, &request->base, err);
        if (status != GRUN_OK) {
            grun_stream_clear(&own->stream);
            return status;
        }
    }
    bool is_answered = await_answer(own);
    own->used_ns = is_answered ? grun_now_ns() : now_ns;
    if (is_answered)
        return grun_decode_bytes(&graphrun__run_response__descriptor, memory_of(own)->message,
                                 grun_hatch_size(memory_of(own)), arena, reply, err);
    *stream = GRUN_MOVE(own->stream);
    if (grun_stream_await(stream, err) == GRUN_OK)
        return grun_stream_read(stream, arena, reply, err);
    give_up(own);
    return err->status;
}

/* The first that is free, so that no more are kept open than the threads need. */
static grun_own_hatch *lock_one(grun_hatches *hatches)
{
    for (size_t i = 0; i < GRUN_COUNT(hatches->items); i++)
        if (pthread_mutex_trylock(&hatches->items[i].lock) == 0)
            return &hatches->items[i];
    return NULL;
}

grun_status grun_hatches_call(grun_hatches *hatches, grun_stream *stream,
                              Graphrun__RunRequest *request, grun_arena *arena,
                              Graphrun__RunResponse **reply, grun_error *err)
{
    /* A deadline belongs to a call, and so to all the runs that it carries. */
    grun_own_hatch *hatch = stream->exchange->stop.deadline_ms ? NULL : lock_one(hatches);
    if (!hatch)
        return grun_stream_call(stream, &request->base, arena, reply, err);
    int64_t began_ns = grun_now_ns();
    if (began_ns > hatch->ended_ns + QUICK_NS)
        hatch->eager_runs = 0;
    grun_status status = call(hatch, stream, request, arena, reply, err);
    hatch->ended_ns = grun_now_ns();
    hatch->was_long = hatch->ended_ns > began_ns + QUICK_NS;
    bool was_short = hatch->ended_ns < began_ns + LONGEST_RUN_NS;
    hatch->eager_runs = was_short ? GRUN_MIN(hatch->eager_runs + 1, EAGER_RUNS_TO_OPEN) : 0;
    pthread_mutex_unlock(&hatch->lock);
    return status;
}
