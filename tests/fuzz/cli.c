/* Fuzzes what the command line reads: its words, its feeds' files, and the names of models. */
#include <getopt.h>
#include <stdlib.h>

#include "client/cli/files.h"
#include "client/cli/literal.h"
#include "client/cli/options.h"
#include "client/cli/print.h"
#include "client/cli/source.h"
#include "common/formats.h"
#include "tests/fuzz/harness.h"

static FILE *nowhere;

static void print(const grun_array *array)
{
    grun_print_type(nowhere, array);
    grun_print_values(nowhere, array);
}

static grun_status use(const grun_source *source, grun_arena *arena, grun_error *err)
{
    if (!source->json) {
        print(&source->array);
        return GRUN_OK;
    }
    grun_array array;
    for (grun_dtype dtype = GRUN_BOOL; dtype <= GRUN_STRING; dtype++)
        if (grun_literal_convert(source->json, dtype, arena, &array, err) == GRUN_OK)
            print(&array);
    return grun_literal_convert(source->json, GRUN_NO_DTYPE, arena, &array, err);
}

static grun_status read_one(const char *path, grun_arena *arena, grun_error *err)
{
    grun_source source;
    GRUN_TRY(grun_source_read("x", path, arena, &source, err));
    return use(&source, arena, err);
}

static grun_status read_members(const char *path, grun_arena *arena, grun_error *err)
{
    GRUN_SCOPED_VEC grun_sources sources = { 0 };
    GRUN_TRY(grun_source_read_members(path, arena, &sources, err));
    for (size_t i = 0; i < sources.count; i++) {
        GRUN_IGNORE(*grun_file_name_for(sources.items[i].name).text);
        GRUN_TRY(use(&sources.items[i], arena, err));
    }
    return GRUN_OK;
}

static grun_status read_npy(grun_string bytes, grun_arena *arena, grun_error *err)
{
    return read_one(grun_fuzz_file("x.npy", bytes, arena), arena, err);
}

static grun_status read_json(grun_string bytes, grun_arena *arena, grun_error *err)
{
    return read_one(grun_fuzz_file("x.json", bytes, arena), arena, err);
}

static grun_status read_json_members(grun_string bytes, grun_arena *arena, grun_error *err)
{
    return read_members(grun_fuzz_file("x.json", bytes, arena), arena, err);
}

static grun_status read_npz(grun_string bytes, grun_arena *arena, grun_error *err)
{
    const char *path = grun_fuzz_file("x.npz", bytes, arena);
    grun_fuzz_accepts(read_one(path, arena, err), err);
    return read_members(path, arena, err);
}

static grun_status read_words(grun_string bytes, grun_arena *arena, grun_error *err)
{
    static const grun_command any = { "any", .operands = "MODEL", .options = ~0U };
    int count;
    char **words = grun_fuzz_arguments(bytes, arena, &count);
    GRUN_SCOPED(grun_options) options = { 0 };
    optind = 0;
    return grun_options_parse(&any, count, words, &options, err);
}

/* Every folder has the same entries. */
static grun_status list(const void *names, const char *folder,
                        void (*visit)(void *context, const char *name), void *context,
                        grun_error *err)
{
    (void)folder;
    (void)err;
    for (char *const *name = names; *name; name++)
        visit(context, *name);
    return GRUN_OK;
}

static grun_status find_model(grun_string bytes, grun_arena *arena, grun_error *err)
{
    char path[PATH_MAX];
    GRUN_TRY(
        grun_find_main_file(list, grun_fuzz_arguments(bytes, arena, &(int){ 0 }), "", path, err));
    return grun_check_file_name(path, err);
}

static grun_status tell_format(grun_string bytes, grun_arena *arena, grun_error *err)
{
    size_t size = GRUN_MIN(bytes.size, GRUN_HEAD_BYTES);
    GRUN_TRY(grun_refuse_lfs_pointer(bytes.data, size, err));
    return grun_format_of(grun_fuzz_text(bytes, arena), bytes.data, size, &(grun_format){ 0 }, err);
}

/* Numbered as in cli_seeds.py. */
static const grun_fuzz_decoder decoders[] = {
    read_npy, read_json, read_json_members, read_npz, read_words, find_model, tell_format,
};

grun_status grun_fuzz_set_up(grun_error *err)
{
    nowhere = fopen("/dev/null", "we");
    return nowhere ? GRUN_OK : grun_invalid(err, "cannot open /dev/null");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    grun_fuzz_pick(decoders, GRUN_COUNT(decoders), (grun_string){ (const char *)data, size });
    return 0;
}
