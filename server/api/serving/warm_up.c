/* TensorFlow Serving's warm-up file: TFRecords, each of which logs a request. */
#include "server/api/serving/warm_up.h"

#include <endian.h>

#include "server/api/serving/examples.h"
#include "server/api/serving/tensors.h"
#include "server/dialects/tensorflow/checkpoint/table.h"
#include "server/runtime/models.h"

#define FILE_NAME "assets.extra/tf_serving_warmup_requests"
#define MOST_RECORDS 1000

typedef struct reader {
    grun_file file;
    uint64_t offset_bytes;
    const grun_stop *stop;
} reader;

static void reader_clear(reader *r)
{
    grun_file_clear(&r->file);
}

/* Reads bytes, and checks them against the CRC that follows. */
static grun_status read_checked(reader *r, void *to, size_t size_bytes, grun_error *err)
{
    uint32_t crc;
    GRUN_TRY(grun_file_read(&r->file, r->offset_bytes, size_bytes, to, r->stop, err));
    GRUN_TRY(
        grun_file_read(&r->file, r->offset_bytes + size_bytes, sizeof crc, &crc, r->stop, err));
    r->offset_bytes += size_bytes + sizeof crc;
    if (le32toh(crc) != grun_crc_mask(grun_crc32c(0, to, size_bytes)))
        return grun_fail(err, GRUN_DATA_LOSS,
                         "wrong checksum; the file must be uncompressed TFRecords");
    return GRUN_OK;
}

static grun_status read_log(reader *r, grun_arena *arena, Tensorflow__Serving__PredictionLog **out,
                            grun_error *err)
{
    uint64_t size_bytes;
    GRUN_TRY(read_checked(r, &size_bytes, sizeof size_bytes, err));
    size_bytes = le64toh(size_bytes);
    GRUN_TRY(grun_file_expect(&r->file, r->offset_bytes, size_bytes, err));
    char *bytes = GRUN_ARENA_NEW(arena, char, size_bytes);
    if (!bytes)
        return grun_no_memory(err, "a record");
    GRUN_TRY(read_checked(r, bytes, size_bytes, err));
    return grun_decode_bytes(&tensorflow__serving__prediction_log__descriptor, bytes, size_bytes,
                             arena, out, err);
}

/* As in TensorFlow Serving, a request's model and version are ignored, and so is a log of no known
 * kind. */
static grun_status replay(const char *name, grun_session *session,
                          const Tensorflow__Serving__PredictionLog *log, const grun_stop *stop,
                          grun_error *err)
{
    GRUN_SCOPED(grun_arena) arena = { 0 };
    grun_serving_model model = grun_serving_model_of(name, 0, session, &arena);
    grun_run run = { .stop = stop };
    const grun_model_signature *signature;
    grun_serving_outputs outputs;
    const Tensorflow__Serving__InferenceResult *result;
    Tensorflow__Serving__MultiInferenceResponse results;

    if (log->predict_log && log->predict_log->request) {
        GRUN_TRY(
            grun_serving_predict_read(&model, log->predict_log->request, &run, &signature, err));
        return grun_serving_predict(&model, signature, &run, &outputs, err);
    }
    if (log->session_run_log && log->session_run_log->request) {
        GRUN_TRY(grun_serving_session_run_read(&model, log->session_run_log->request, &run,
                                               &signature, err));
        return grun_serving_run(&model, &run, &outputs, err);
    }
    if (log->classify_log && log->classify_log->request)
        return grun_serving_infer_one(&model, log->classify_log->request, GRUN_SERVING_CLASSIFY,
                                      &run, &result, err);
    if (log->regress_log && log->regress_log->request)
        return grun_serving_infer_one(&model, log->regress_log->request, GRUN_SERVING_REGRESS, &run,
                                      &result, err);
    if (log->multi_inference_log && log->multi_inference_log->request)
        return grun_serving_infer_on(&model, log->multi_inference_log->request, &run, &results,
                                     err);
    return GRUN_OK;
}

static grun_status replay_next(reader *r, const char *name, grun_session *session, int rounds,
                               grun_error *err)
{
    GRUN_SCOPED(grun_arena) arena = { 0 };
    Tensorflow__Serving__PredictionLog *log;
    GRUN_TRY(read_log(r, &arena, &log, err));
    for (int i = 0; i < rounds; i++) {
        GRUN_TRY(grun_stop_check(r->stop, err));
        GRUN_TRY(replay(name, session, log, r->stop, err));
    }
    return GRUN_OK;
}

grun_status grun_serving_warm_up(const char *name, grun_session *session, const char *path,
                                 int rounds, const grun_stop *stop, grun_error *err)
{
    grun_model_home home;
    GRUN_AUTO(grun_files) files = NULL;
    GRUN_TRY(grun_model_files(path, &home, &files, err));
    if (*home.name || grun_files_kind(files, FILE_NAME) == GRUN_NO_FILE) {
        grun_model_warm(session, stop);
        return GRUN_OK;
    }
    GRUN_SCOPED(reader) r = { .stop = stop };
    GRUN_TRY(grun_file_open(files, FILE_NAME, &r.file, err));
    for (int number = 1; r.offset_bytes < r.file.size_bytes; number++) {
        if (number > MOST_RECORDS)
            return grun_invalid(err, FILE_NAME " has more than %d records", MOST_RECORDS);
        if (replay_next(&r, name, session, rounds, err) != GRUN_OK)
            return grun_error_prefix(err, FILE_NAME ": record %d", number);
    }
    return GRUN_OK;
}
