/* Gathering feeds and fetches. Files are read first, so that a bad one costs no daemon. */
#include "client/cli/feeds.h"

#include <stdlib.h>
#include <string.h>

#include "client/cli/literal.h"
#include "client/cli/model.h"
#include "client/cli/random.h"
#include "client/cli/source.h"
#include "common/shape.h"

#define SPACES " \t"

/* What the command line gives, before there is a model to ask. */
typedef struct given {
    grun_sources sources;
    GRUN_VEC(grun_spec) shapes;
} given;

static void given_clear(given *self)
{
    grun_free(self->sources.items);
    grun_free(self->shapes.items);
}

/* Takes "8,?,3", "8x?x3", "[8, -1, 3]" and "(8, None, 3)". */
static bool parse_dims(const char *text, grun_spec *spec)
{
    text += strspn(text, SPACES "[(");
    while (text[strspn(text, SPACES "])")]) {
        if (spec->rank == GRUN_MAX_RANK)
            return false;
        int64_t dim = GRUN_UNKNOWN_DIM;
        if (*text == '?' || strncmp(text, "None", strlen("None")) == 0) {
            text += *text == '?' ? 1 : strlen("None");
        } else {
            char *end;
            dim = strtoll(text, &end, 10);
            if (end == text || dim < GRUN_UNKNOWN_DIM || dim > GRUN_MAX_ELEMENTS)
                return false;
            text = end;
        }
        spec->dims[spec->rank++] = dim;
        text += strspn(text, SPACES);
        if (*text && !strchr(",x])", *text))
            return false;
        text += *text == ',' || *text == 'x';
        text += strspn(text, SPACES);
    }
    return true;
}

static grun_status read_shape(grun_cli *cli, const grun_mention *shape, given *out, grun_error *err)
{
    grun_spec spec = { shape->name };
    if (!parse_dims(shape->value, &spec))
        return grun_misuse(cli, err, "--shape takes up to %d sizes, such as 8,?,3, not \"%s\"",
                           GRUN_MAX_RANK, shape->value);
    return GRUN_PUSH(&out->shapes, spec, err);
}

static grun_status read_feed(grun_cli *cli, const grun_mention *feed, given *out, grun_error *err)
{
    if (feed->value) {
        grun_source source;
        GRUN_TRY(grun_blame(cli, GRUN_EXIT_FILE,
                            grun_source_read(feed->name, feed->value, &cli->arena, &source, err)));
        return GRUN_PUSH(&out->sources, source, err);
    }
    if (grun_source_has_members(feed->name))
        return grun_blame(cli, GRUN_EXIT_FILE,
                          grun_source_read_members(feed->name, &cli->arena, &out->sources, err));
    if (cli->command->kind == GRUN_RUNS_MODEL)
        return grun_misuse(cli, err, "--feed takes NAME=FILE.npy or another NAME=VALUE, not \"%s\"",
                           feed->name);
    grun_spec unknown = { feed->name, .rank = GRUN_UNKNOWN_RANK };
    return GRUN_PUSH(&out->shapes, unknown, err);
}

static bool mentions(const grun_mentions *list, grun_option option)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].option == option)
            return true;
    return false;
}

static grun_status read_given(grun_cli *cli, given *out, grun_error *err)
{
    const grun_options *options = &cli->options;
    if (!options->operands.count)
        return grun_misuse(cli, err, "MODEL is missing");
    if (options->operands.count > 1)
        return grun_misuse(cli, err, "\"%s\" would be a second MODEL", options->operands.items[1]);
    for (size_t i = 0; i < options->shapes.count; i++)
        GRUN_TRY(read_shape(cli, &options->shapes.items[i], out, err));
    for (size_t i = 0; i < options->feeds.count; i++)
        GRUN_TRY(read_feed(cli, &options->feeds.items[i], out, err));

    bool uses_handles =
        mentions(&options->fetches, GRUN_OPT_KEEP) || mentions(&options->fetches, GRUN_OPT_SAVE);
    for (size_t i = 0; i < out->sources.count; i++)
        uses_handles |= out->sources.items[i].handle != NULL;
    if (uses_handles && !options->server)
        return grun_misuse(cli, err,
                           "handles need --server, since a private daemon lasts for one command");
    return GRUN_OK;
}

/* Has the daemon refuse the name as a feed, so that it suggests inputs. The caller names the feed.
 */
static grun_status refuse_feed(const grun_cli *cli, const char *name, grun_error *err)
{
    GRUN_SCOPED(grun_model) model = { 0 };
    grun_query query = { &(grun_spec){ name, .rank = GRUN_UNKNOWN_RANK }, 1 };
    grun_error refusal, prefix;
    grun_error_set(&prefix, err->status, "feed \"%s\": ", name);
    size_t length = strlen(prefix.message);
    if (grun_model_describe(cli, &query, &model, &refusal) != GRUN_OK &&
        strncmp(refusal.message, prefix.message, length) == 0)
        return grun_fail(err, refusal.status, "%s", refusal.message + length);
    return err->status;
}

/* What the model says of a tensor, if nothing is fed. */
static grun_status look_up(const grun_cli *cli, const char *name, grun_spec *out, grun_error *err)
{
    GRUN_SCOPED(grun_model) model = { 0 };
    grun_query query = { .outputs = &name, .output_count = 1 };
    if (grun_model_describe(cli, &query, &model, err) != GRUN_OK)
        return refuse_feed(cli, name, err);
    *out = model.info->outputs[0];
    out->name = name;
    return GRUN_OK;
}

/* Takes the feed's handle. */
static grun_status add_feed(grun_request *self, grun_feed feed, grun_error *err)
{
    GRUN_AUTO(grun_handle) handle = feed.handle;
    const grun_array *type = handle ? &grun_handle_describe(handle)->array : &feed.array;
    GRUN_TRY(GRUN_PUSH(&self->inputs, grun_spec_of(feed.name, type), err));
    GRUN_TRY(GRUN_PUSH(&self->feeds, feed, err));
    handle = NULL;
    return GRUN_OK;
}

static grun_status add_source(grun_cli *cli, grun_request *self, const grun_source *source,
                              grun_error *err)
{
    grun_feed feed = { source->name, source->array };
    if (source->handle)
        GRUN_TRY(grun_handle_borrow(cli->client, source->handle, &cli->calls, &feed.handle, err));
    if (source->json) {
        grun_spec fed = { 0 };
        GRUN_TRY(look_up(cli, source->name, &fed, err));
        GRUN_TRY(grun_blame(
            cli, GRUN_EXIT_FILE,
            grun_literal_convert(source->json, fed.dtype, &cli->arena, &feed.array, err)));
    }
    return add_feed(self, feed, err);
}

static grun_status add_random(grun_cli *cli, grun_request *self, const grun_spec *spec,
                              grun_error *err)
{
    if (!spec->dtype)
        return grun_misuse(cli, err, "its dtype is unknown, so it needs a value");
    if (spec->rank < 0)
        return grun_misuse(cli, err, "its rank is unknown, so it needs a value or --shape");
    grun_feed feed = { grun_arena_text(&cli->arena, spec->name, strlen(spec->name)) };
    if (!feed.name)
        return grun_no_memory(err, "a name");
    GRUN_TRY(grun_random_array(spec, (uint32_t)cli->options.seed, &cli->arena, &feed.array, err));
    return add_feed(self, feed, err);
}

static grun_status add_shape(grun_cli *cli, grun_request *self, grun_spec spec, grun_error *err)
{
    if (cli->command->kind == GRUN_DESCRIBES_MODEL)
        return GRUN_PUSH(&self->inputs, spec, err);
    grun_spec declared = { 0 };
    GRUN_TRY(look_up(cli, spec.name, &declared, err));
    spec.dtype = declared.dtype;
    for (int i = 0; i < spec.rank && spec.rank == declared.rank; i++)
        if (spec.dims[i] < 0)
            spec.dims[i] = declared.dims[i];
    return add_random(cli, self, spec.rank < 0 ? &declared : &spec, err);
}

static grun_status in_feed(const char *name, grun_status status, grun_error *err)
{
    return status == GRUN_OK ? GRUN_OK : grun_error_prefix(err, "feed \"%s\"", name);
}

static grun_status note_node(const grun_model *model, const char *tensor, grun_map *nodes,
                             grun_error *err)
{
    const grun_node_info *node = grun_model_find(model, tensor);
    return node ? grun_map_put(nodes, node->name, strlen(node->name), nodes, err) : GRUN_OK;
}

/* The nodes that the run fetches or reads. A query with no feeds takes a signature's inputs as fed,
 * so those are among these though they are not `needed`. */
static grun_status find_read_nodes(const grun_model *model, grun_map *out, grun_error *err)
{
    const grun_model_info *info = model->info;
    for (size_t i = 0; i < info->output_count; i++)
        GRUN_TRY(note_node(model, info->outputs[i].name, out, err));
    for (size_t i = 0; i < info->node_count; i++)
        for (size_t k = 0; info->nodes[i].needed && k < info->nodes[i].input_count; k++)
            GRUN_TRY(note_node(model, info->nodes[i].inputs[k], out, err));
    return GRUN_OK;
}

static grun_status add_missing_feeds(grun_cli *cli, grun_request *self, grun_error *err)
{
    GRUN_SCOPED(grun_model) model = { 0 };
    grun_query query = grun_request_query(self, true);
    GRUN_TRY(grun_model_describe(cli, &query, &model, err));
    GRUN_SCOPED(grun_map) read = { 0 };
    GRUN_TRY(find_read_nodes(&model, &read, err));
    GRUN_SCOPED(grun_map) fed = { 0 };
    for (size_t i = 0; i < self->feeds.count; i++) {
        const grun_node_info *node = grun_model_find(&model, self->feeds.items[i].name);
        const char *name = node ? node->name : self->feeds.items[i].name;
        GRUN_TRY(grun_map_put(&fed, name, strlen(name), self, err));
    }
    for (size_t i = 0; i < model.info->input_count; i++) {
        const grun_spec *input = &model.info->inputs[i];
        const grun_node_info *node = grun_model_find(&model, input->name);
        const char *name = node ? node->name : input->name;
        bool wanted = !node || grun_map_get(&read, name, strlen(name));
        if (wanted && !grun_map_get(&fed, name, strlen(name)))
            GRUN_TRY(in_feed(input->name, add_random(cli, self, input, err), err));
    }
    return GRUN_OK;
}

static grun_status add_fetch(grun_request *self, const char *name, bool keep, grun_error *err)
{
    GRUN_TRY(GRUN_PUSH(&self->outputs, name, err));
    return GRUN_PUSH(&self->fetches, ((grun_fetch){ name, keep }), err);
}

static grun_status add_declared_fetches(grun_cli *cli, grun_request *self, grun_error *err)
{
    GRUN_SCOPED(grun_model) model = { 0 };
    GRUN_TRY(grun_model_describe(cli, NULL, &model, err));
    if (!model.info->output_count)
        return grun_misuse(cli, err, "the model declares no outputs, so --fetch is needed");
    for (size_t i = 0; i < model.info->output_count; i++) {
        const char *name = model.info->outputs[i].name;
        name = grun_arena_text(&cli->arena, name, strlen(name));
        GRUN_TRY(name ? add_fetch(self, name, false, err) : grun_no_memory(err, "a name"));
    }
    return GRUN_OK;
}

grun_status grun_request_open(grun_cli *cli, grun_request *out, grun_error *err)
{
    const grun_mentions *fetches = &cli->options.fetches;
    GRUN_SCOPED(given) feeds = { 0 };
    GRUN_TRY(read_given(cli, &feeds, err));
    for (size_t i = 0; i < feeds.sources.count; i++)
        grun_cli_follow(cli, feeds.sources.items[i].handle);
    GRUN_TRY(grun_cli_connect(cli, mentions(fetches, GRUN_OPT_KEEP), err));
    GRUN_TRY(grun_cli_load(cli, cli->options.operands.items[0], err));

    for (size_t i = 0; i < feeds.sources.count; i++) {
        const grun_source *source = &feeds.sources.items[i];
        GRUN_TRY(in_feed(source->name, add_source(cli, out, source, err), err));
    }
    for (size_t i = 0; i < feeds.shapes.count; i++) {
        grun_spec shape = feeds.shapes.items[i];
        GRUN_TRY(in_feed(shape.name, add_shape(cli, out, shape, err), err));
    }
    for (size_t i = 0; i < fetches->count; i++)
        GRUN_TRY(add_fetch(out, fetches->items[i].name, fetches->items[i].option != GRUN_OPT_FETCH,
                           err));
    if (!fetches->count && cli->command->kind != GRUN_DESCRIBES_MODEL)
        GRUN_TRY(add_declared_fetches(cli, out, err));
    return cli->command->kind == GRUN_TIMES_MODEL ? add_missing_feeds(cli, out, err) : GRUN_OK;
}

void grun_request_clear(grun_request *request)
{
    for (size_t i = 0; i < request->feeds.count; i++)
        grun_handle_unref(request->feeds.items[i].handle);
    grun_free(request->feeds.items);
    grun_free(request->inputs.items);
    grun_free(request->fetches.items);
    grun_free(request->outputs.items);
}

grun_query grun_request_query(const grun_request *request, bool nodes)
{
    return (grun_query){ request->inputs.items, request->inputs.count, request->outputs.items,
                         request->outputs.count, nodes };
}

grun_status grun_request_run(const grun_cli *cli, const grun_request *request,
                             const grun_call_options *options, grun_result **out, grun_error *err)
{
    /* A quick call never waits long enough to ask whether it should go on. */
    if (grun_cli_signal())
        return grun_fail(err, GRUN_CANCELLED, "the run was cancelled");
    grun_fetch all = { .kind = GRUN_KIND_LIST,
                       .items = request->fetches.items,
                       .count = request->fetches.count };
    return grun_session_run(cli->session, request->feeds.items, request->feeds.count, &all, options,
                            out, err);
}

grun_status grun_request_warm_up(const grun_cli *cli, const grun_request *request, grun_error *err)
{
    for (int64_t i = 0; i < cli->options.warmup; i++) {
        GRUN_AUTO(grun_result) results = NULL;
        GRUN_TRY(grun_request_run(cli, request, &cli->calls, &results, err));
    }
    return GRUN_OK;
}
