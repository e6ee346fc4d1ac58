/* A run: one call, with uploads before it and downloads after it for what does not fit. */
#include "client/run.h"

#include <string.h>

#include "client/handle.h"
#include "client/result.h"
#include "client/transport/transfer.h"
#include "client/trees.h"
#include "common/rpc/tensors.h"

/* A run that any replica may answer is given to this many. */
#define MOST_TRIES 3

/* How long such a run's chunked feeds and results outlive a client that dies. */
#define STRAY_MS 600000

/* What a run is given. */
typedef struct order {
    const grun_run_subject *subject;
    const grun_feed *feeds;
    size_t feed_count;
    const grun_fetch *fetch;
    grun_call_options options;
    int64_t deadline_ms; /* of the first attempt, and so of all */
    bool with_tray;      /* if one can be had; an attempt says whether it had one */
    bool by_name; /* of the session's served model, with the promise that it changes no state */
} order;

typedef struct run {
    grun_client *client;
    grun_exchange exchange;
    grun_arena arena;
    Graphrun__RunRequest request;
    GRUN_VEC(char *) release; /* the handles that go with this run */
    bool answered;
    grun_leaves leaves;
    grun_own_tray tray;
    size_t fed_bytes; /* that suited a tray */
} run;

static void run_clear(run *self)
{
    /* The daemon may not have seen them, and ignores those that it has. */
    for (size_t i = 0; i < self->release.count && !self->answered; i++)
        grun_client_drop(self->client, self->release.items[i]);
    size_t wanted_bytes = GRUN_MAX(self->fed_bytes, self->tray.memory.wanted_bytes);
    if (!grun_is_forked())
        grun_trays_return(&self->client->trays, &self->tray, self->answered ? wanted_bytes : 0,
                          self->answered);
    grun_free(self->release.items);
    grun_free(self->leaves.items);
    grun_exchange_clear(&self->exchange);
    grun_arena_clear(&self->arena);
}

/* Makes `message` a feed of a handle, unless the array fits in `room_bytes`: it is then checked and
 * left in `view`. */
static grun_status place_feed(run *self, const grun_feed *feed, size_t *room_bytes,
                              Graphrun__Feed *message, grun_tensor *view, grun_error *err)
{
    if (feed->handle) {
        message->value_case = GRAPHRUN__FEED__VALUE_HANDLE;
        message->handle = (char *)grun_handle_describe(feed->handle)->id;
        message->consume = feed->consume;
        return GRUN_OK;
    }
    GRUN_TRY(grun_array_to_tensor(&feed->array, view, err));
    GRUN_TRY(grun_exchange_keeper(&self->exchange, &view->buffer, err));
    size_t size_bytes = grun_tensor_wire_bytes(view);
    if (size_bytes <= *room_bytes) {
        *room_bytes -= size_bytes;
        message->value_case = GRAPHRUN__FEED__VALUE_TENSOR;
        return GRUN_OK;
    }
    Graphrun__Handle *kept;
    GRUN_TRY(grun_upload(self->client, &self->exchange, view, &self->arena, &kept, err));
    message->value_case = GRAPHRUN__FEED__VALUE_HANDLE;
    message->handle = kept->id;
    return GRUN_PUSH(&self->release, kept->id, err);
}

static grun_status add_feeds(run *self, const grun_feed *feeds, size_t count, grun_error *err)
{
    Graphrun__Feed **messages = grun_messages_new(&self->arena, &graphrun__feed__descriptor, count);
    grun_tensor *views = GRUN_ARENA_NEW(&self->arena, grun_tensor, count);
    if (!messages || !views)
        return grun_no_memory(err, "the feeds");

    size_t room_bytes = self->client->options.inline_bytes;
    for (size_t i = 0; i < count; i++) {
        if (!feeds[i].name)
            return grun_invalid(err, "feed %zu has no name", i);
        messages[i]->name = (char *)feeds[i].name;
        if (place_feed(self, &feeds[i], &room_bytes, messages[i], &views[i], err) != GRUN_OK)
            return grun_error_prefix(err, "feed \"%s\"", feeds[i].name);
    }
    /* Only now, since an upload clears what is outgoing. */
    for (size_t i = 0; i < count; i++)
        if (messages[i]->value_case == GRAPHRUN__FEED__VALUE_TENSOR)
            GRUN_TRY(grun_tray_write(&self->tray.memory, &views[i], &self->exchange.outgoing,
                                     &messages[i]->tensor, err));
    self->fed_bytes = GRUN_MOVE(self->tray.memory.wanted_bytes);
    self->request.feeds = messages;
    self->request.n_feeds = count;
    return GRUN_OK;
}

static grun_status check_room(const grun_fetch *fetch, const grun_tensor *type, grun_error *err)
{
    if (type->dtype == GRUN_STRING)
        return grun_invalid(err, "strings cannot be received into a buffer");
    if (grun_tensor_bytes(type) > fetch->into_bytes)
        return grun_invalid(err, "%s%s takes %zu bytes, but the buffer has %zu",
                            grun_dtype_text(type->dtype), grun_shape_text(&type->shape).text,
                            grun_tensor_bytes(type), fetch->into_bytes);
    return GRUN_OK;
}

/* Gives a tensor with no buffer if the elements go to `into`. */
static grun_status receive(run *self, Graphrun__Tensor *message, void *into, grun_tensor *tensor,
                           grun_error *err)
{
    if (*message->overflow_handle) {
        GRUN_TRY(grun_download(&self->exchange, message->overflow_handle, true, into, tensor, err));
        message->overflow_handle = "";
        if (into)
            grun_buffer_unref(GRUN_MOVE(tensor->buffer));
        return GRUN_OK;
    }
    return grun_tray_read(&self->tray.memory, message, into, tensor, err);
}

/* `first` is the array of the first leaf that had this tensor, once there has been one. */
static grun_status fill_leaf(run *self, const grun_leaf *leaf, Graphrun__Tensor *message,
                             grun_array *first, grun_result *root, grun_error *err)
{
    GRUN_SCOPED(grun_tensor) tensor = { 0 };
    GRUN_TRY(grun_tensor_describe(message->dtype, message->shape, message->n_shape, &tensor, err));
    void *into = leaf->fetch->into;
    if (into)
        GRUN_TRY(check_room(leaf->fetch, &tensor, err));
    if (!first->dtype) {
        GRUN_TRY(receive(self, message, into, &tensor, err));
        GRUN_TRY(grun_result_hold(root, &tensor, first, err));
    }
    leaf->result->array = *first;
    if (into && into != first->data)
        leaf->result->array.data = memmove(into, first->data, grun_tensor_bytes(&tensor));
    return GRUN_OK;
}

static grun_status fill_leaves(run *self, const Graphrun__RunResponse *reply, grun_result *root,
                               grun_error *err)
{
    grun_array *firsts = GRUN_ARENA_NEW(&self->arena, grun_array, reply->n_tensors);
    if (!firsts)
        return grun_no_memory(err, "the results");
    /* Leaves without a buffer go first, so that none of them points into another's. */
    for (int buffered = 0; buffered < 2; buffered++) {
        for (size_t i = 0; i < self->leaves.count; i++) {
            const grun_leaf *leaf = &self->leaves.items[i];
            if (!leaf->fetch->into == !buffered &&
                fill_leaf(self, leaf, reply->tensors[leaf->tensor], &firsts[leaf->tensor], root,
                          err))
                return grun_error_prefix(err, "fetch \"%s\"", leaf->fetch->name);
        }
    }
    return GRUN_OK;
}

static grun_status take_steps(const Graphrun__RunResponse *reply, grun_result *root,
                              grun_error *err)
{
    grun_step_info *steps = GRUN_ARENA_NEW(grun_result_arena(root), grun_step_info, reply->n_steps);
    if (!steps)
        return grun_no_memory(err, "the run's steps");
    for (size_t i = 0; i < reply->n_steps; i++) {
        const Graphrun__Step *step = reply->steps[i];
        steps[i] = (grun_step_info){ step->node, step->op, step->kernel, step->start_ns,
                                     step->duration_ns };
    }
    grun_result_set_steps(root, steps, reply->n_steps);
    return GRUN_OK;
}

static grun_status take_reply(run *self, const grun_fetch *fetch,
                              const Graphrun__RunResponse *reply, grun_result *root,
                              grun_error *err)
{
    if (grun_result_from_message(self->client, fetch, reply, root, &self->leaves, err) == GRUN_OK &&
        fill_leaves(self, reply, root, err) == GRUN_OK)
        return take_steps(reply, root, err);
    for (size_t i = 0; i < reply->n_tensors; i++)
        if (*reply->tensors[i]->overflow_handle)
            grun_client_drop(self->client, reply->tensors[i]->overflow_handle);
    return err->status;
}

/* That of the first handle that is fed, or 0. */
static int replica_of_feeds(const order *work)
{
    for (size_t i = 0; work->subject->client->homes.proxied && i < work->feed_count; i++)
        if (work->feeds[i].handle)
            return grun_handle_describe(work->feeds[i].handle)->replica;
    return 0;
}

/* The tree has been checked. */
static bool keeps(const grun_fetch *fetch)
{
    bool found = fetch->keep;
    for (size_t i = 0; !found && !fetch->name && i < fetch->count; i++)
        found = keeps(&fetch->items[i]);
    return found;
}

static grun_status choose_place(run *self, const order *work, grun_error *err)
{
    static const Graphrun__Lifetime stray = {
        PROTOBUF_C_MESSAGE_INIT(&graphrun__lifetime__descriptor),
        .until_case = GRAPHRUN__LIFETIME__UNTIL_IDLE_MS,
        .idle_ms = STRAY_MS,
    };
    self->exchange.place = work->subject->place;
    if (self->exchange.place.lifetime && !work->by_name)
        return GRUN_OK;
    int replica = replica_of_feeds(work);
    if (replica || !work->by_name || keeps(work->fetch))
        return grun_homes_settle(&self->client->homes, replica, GRUN_CHECK_AFTER_MISHAP,
                                 &self->exchange, err);
    self->exchange.place = (grun_place){ .lifetime = (Graphrun__Lifetime *)&stray };
    grun_client_flush(self->client); /* they cannot go with this run */
    return GRUN_OK;
}

static void name_subject(const order *work, Graphrun__RunRequest *request)
{
    const grun_run_subject *subject = work->subject;
    if (work->by_name) {
        request->served_model = (char *)subject->session->served_model;
        request->served_version = subject->session->served_version;
    } else {
        request->session = (char *)subject->session_id;
    }
    request->partial_run = (char *)subject->partial_id;
    request->pipeline = subject->steps;
    request->n_pipeline = subject->step_count;
    request->temporary_graph =
        (ProtobufCBinaryData){ subject->graph.size, (uint8_t *)subject->graph.data };
}

static grun_status attempt(order *work, grun_result **out, grun_error *err)
{
    grun_client *client = work->subject->client;
    grun_session *session = work->subject->session;
    GRUN_SCOPED(grun_ids) dropped = { 0 };
    GRUN_SCOPED(run) self = { client, .request = GRAPHRUN__RUN_REQUEST__INIT };
    GRUN_TRY(session ? grun_session_begin(session, &work->options, &self.exchange, err)
                     : grun_client_begin(client, &work->options, &self.exchange, err));
    work->deadline_ms = work->deadline_ms ?: self.exchange.stop.deadline_ms;
    self.exchange.stop.deadline_ms = work->deadline_ms;
    GRUN_AUTO(grun_result) result = NULL;
    GRUN_TRY(grun_result_new(&result, err));
    GRUN_TRY(grun_fetch_to_message(work->fetch, &self.arena, &self.request.fetch, err));
    GRUN_TRY(choose_place(&self, work, err));
    if (work->with_tray)
        self.tray = grun_trays_take(&client->trays, &self.exchange);
    work->with_tray = self.tray.memory.data != NULL;
    GRUN_TRY(add_feeds(&self, work->feeds, work->feed_count, err));

    dropped = grun_client_take_dropped(client, self.exchange.place.replica);
    for (size_t i = 0; i < dropped.count; i++)
        GRUN_TRY(GRUN_PUSH(&self.release, dropped.items[i], err));
    self.request.release = self.release.items;
    self.request.n_release = self.release.count;
    name_subject(work, &self.request);
    self.request.lifetime = self.exchange.place.lifetime;
    self.request.max_inline_bytes = client->options.inline_bytes;
    self.request.tray = self.tray.id;
    self.request.profile = self.exchange.options.profile;

    GRUN_SCOPED(grun_stream) stream = { &self.exchange };
    Graphrun__RunResponse *reply;
    grun_arena *arena = grun_result_arena(result);
    GRUN_TRY(client->homes.proxied
                 ? grun_stream_call(&stream, &self.request.base, arena, &reply, err)
                 : grun_hatches_call(&client->hatches, &stream, &self.request, arena, &reply, err));
    self.answered = true;
    self.exchange.place.replica = self.exchange.answered_by; /* which has any overflow */
    for (size_t i = 0; i < work->feed_count; i++)
        if (work->feeds[i].handle && work->feeds[i].consume)
            grun_handle_disown(work->feeds[i].handle);
    GRUN_TRY(take_reply(&self, work->fetch, reply, result, err));
    *out = GRUN_MOVE(result);
    return GRUN_OK;
}

/* Changes the order and returns true if it can be given again, which is only if the daemon says
 * that it did nothing, or if it makes sure that the run changes nothing. */
static bool amend(order *work, grun_status status)
{
    if (status == GRUN_ABORTED && work->by_name) {
        work->subject->session->roams = false;
        work->by_name = false;
        return true;
    }
    if (status == GRUN_ABORTED) /* the tray had expired */
        return GRUN_MOVE(work->with_tray);
    return status == GRUN_UNAVAILABLE && work->by_name && !replica_of_feeds(work);
}

grun_status grun_subject_run(const grun_run_subject *subject, const grun_feed *feeds,
                             size_t feed_count, const grun_fetch *fetch,
                             const grun_call_options *options, grun_result **out, grun_error *err)
{
    order work = {
        subject,
        feeds,
        feed_count,
        fetch,
        options ? *options : (grun_call_options){ 0 },
        .with_tray = !subject->client->homes.proxied,
        .by_name = subject->session && subject->session->roams,
    };
    grun_error why;
    for (int tries = 1; attempt(&work, out, &why) != GRUN_OK; tries++)
        if (tries == MOST_TRIES || !amend(&work, why.status))
            return (*err = why).status;
    return GRUN_OK;
}

grun_status grun_session_run_graph(grun_session *session, grun_string graph, const grun_feed *feeds,
                                   size_t feed_count, const grun_fetch *fetch,
                                   const grun_call_options *options, grun_result **out,
                                   grun_error *err)
{
    grun_run_subject subject = { session->client, session->id, session, graph,
                                 .place = session->place };
    return grun_subject_run(&subject, feeds, feed_count, fetch, options, out, err);
}

grun_status grun_session_run(grun_session *session, const grun_feed *feeds, size_t feed_count,
                             const grun_fetch *fetch, const grun_call_options *options,
                             grun_result **out, grun_error *err)
{
    return grun_session_run_graph(session, (grun_string){ 0 }, feeds, feed_count, fetch, options,
                                  out, err);
}
