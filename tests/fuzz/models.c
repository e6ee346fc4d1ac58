/* Fuzzes what the daemon reads from its disk. Each part of an input is a file, and together they
 * are a repository with one model, which is loaded and warmed up. */
#include "server/runtime/models.h"
#include <fcntl.h>
#include <unistd.h>

#include "common/rpc/secret.h"
#include "server/api/access/tokens.h"
#include "server/api/log.h"
#include "server/api/models/catalog.h"
#include "server/api/operations/metrics.h"
#include "server/api/serving/warm_up.h"
#include "server/runtime/durable/tensor_file.h"
#include "tests/fuzz/harness.h"

#define VERSION "m/1"

static grun_runtime *runtime;

/* Every CRC is 0 in this program, so that mutated files get past their checksums. */
unsigned fake_crc(unsigned char *data, int size_bytes, unsigned crc) __asm__("__wrap_crc32_iscsi");
unsigned fake_crc(unsigned char *data, int size_bytes, unsigned crc)
{
    grun_fuzz_touch(&(grun_tensor){ GRUN_U8, GRUN_SHAPE(size_bytes), data });
    return crc;
}

uint32_t fake_gzip_crc(uint32_t crc, unsigned char *data,
                       uint64_t size_bytes) __asm__("__wrap_crc32_gzip_refl");
uint32_t fake_gzip_crc(uint32_t crc, unsigned char *data, uint64_t size_bytes)
{
    return fake_crc(data, (int)size_bytes, crc);
}

static grun_status read_saved_tensor(const char *path, grun_error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    GRUN_SCOPED(grun_tensor) value = { 0 };
    grun_status status = grun_tensor_file_read(fd, NULL, &(grun_tensor_header){ 0 }, &value, err);
    close(fd);
    if (status == GRUN_OK)
        grun_fuzz_touch(&value);
    return status;
}

static grun_status load(const char *path, grun_error *err)
{
    grun_stop stop = { .deadline_ms = grun_now_ms() + grun_fuzz_timeout_ms() };
    GRUN_AUTO(grun_session) session = NULL;
    GRUN_TRY(grun_model_load_from_disk(runtime, path, &stop, &session, err));
    return grun_serving_warm_up("m", session, path, 1, &stop, err);
}

static grun_status load_version(grun_error *err)
{
    grun_path path;
    GRUN_TRY(grun_path_join(grun_fuzz_folder(), VERSION, &path, err));
    return load(path.text, err);
}

static grun_status read_tokens(const char *path, grun_error *err)
{
    GRUN_SCOPED(grun_arena) arena = { 0 };
    char *text;
    grun_tokens *tokens;
    GRUN_TRY(grun_secret_read(path, &arena, &text, err));
    GRUN_TRY(grun_tokens_new(&tokens, err));
    grun_status status = grun_tokens_replace(tokens, text, err);
    grun_tokens_free(tokens);
    return status;
}

static grun_status read_server_config(const char *path, grun_error *err)
{
    GRUN_SCOPED(grun_catalog) catalog = { 0 };
    return grun_catalog_read_config(&catalog, path, err);
}

static grun_status read_triton_config(const char *path, grun_error *err)
{
    (void)path;
    GRUN_SCOPED(grun_catalog) catalog = { 0 };
    return grun_catalog_read_repository(&catalog, grun_fuzz_folder(), err);
}

static grun_status read_batching_config(const char *path, grun_error *err)
{
    return grun_batching_configure(&(grun_batching_flags){ .enabled = true, .file = path }, err);
}

static grun_status read_monitoring_config(const char *path, grun_error *err)
{
    GRUN_AUTO(grun_metrics) metrics = NULL;
    return grun_metrics_new(runtime, path, &metrics, err);
}

/* Numbered as in models_seeds.py. Those with no reader are the model's. */
static const struct {
    const char *name;
    grun_status (*read)(const char *path, grun_error *err);
} files[] = {
    { VERSION "/saved_model.pb" },
    { VERSION "/variables/variables.index" },
    { VERSION "/variables/variables.data-00000-of-00001" },
    { VERSION "/assets/words" },
    { VERSION "/assets.extra/tf_serving_warmup_requests" },
    { "graph.pb", load },
    { VERSION "/model.onnx" },
    { VERSION "/model.json" },
    { VERSION "/weights" },
    { "m/config.pbtxt", read_triton_config },
    { "models.config", read_server_config },
    { "batching.config", read_batching_config },
    { "monitoring.config", read_monitoring_config },
    { "tokens", read_tokens },
    { "t.safetensors", read_saved_tensor },
};

grun_status grun_fuzz_set_up(grun_error *err)
{
    grun_log_configure(GRUN_LOG_TEXT, GRUN_LOG_ERROR);
    return grun_runtime_new(&(grun_runtime_options){ 0 }, &runtime, err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    GRUN_SCOPED(grun_arena) arena = { 0 };
    grun_string input = { (const char *)data, size };
    grun_error err = { 0 };
    bool has_model = false;
    for (grun_part part; grun_part_take(&input, &part) && part.kind - 1 < GRUN_COUNT(files);) {
        const char *path = grun_fuzz_file(files[part.kind - 1].name, part.bytes, &arena);
        if (files[part.kind - 1].read)
            grun_fuzz_accepts(files[part.kind - 1].read(path, &err), &err);
        else
            has_model = true;
    }
    if (has_model)
        grun_fuzz_accepts(load_version(&err), &err);
    return 0;
}
