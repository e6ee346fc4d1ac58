/* Filling a table from a text file.
 *
 * Lines may end as on any system. A byte-order mark and blank lines at the end are not part of the
 * text. Spaces are, since a token may have them. */
#include "common/files.h"
#include "kernels/host.h"
#include "kernels/state/table.h"
#include "kernels/text/map.h"

static grun_status infer(grun_infer *op, grun_error *err)
{
    GRUN_TRY(grun_fact_expect_dtype(&op->in[0], "the table", GRUN_RESOURCE, err));
    return grun_fact_expect_scalar(&op->in[1], "the file name", GRUN_STRING, err);
}

static bool ends_line(char c)
{
    return c == '\n' || c == '\r';
}

static bool starts_with(grun_string text, const char *start)
{
    return text.size >= strlen(start) && !memcmp(text.data, start, strlen(start));
}

static grun_status split_lines(grun_string text, int64_t wanted, grun_string_vec *lines,
                               grun_error *err)
{
    if (starts_with(text, "\xFF\xFE") || starts_with(text, "\xFE\xFF"))
        return grun_invalid(err, "it is in UTF-16: save it as UTF-8");
    while (text.size && ends_line(text.data[text.size - 1]))
        text.size--;
    size_t at = starts_with(text, "\xEF\xBB\xBF") ? 3 : 0;
    /* Among line feeds, a carriage return is only ever part of a line's end. */
    char end = text.size && memchr(text.data, '\n', text.size) ? '\n' : '\r';
    while (at < text.size && (int64_t)lines->count != wanted) {
        const char *found = memchr(text.data + at, end, text.size - at);
        grun_string line =
            grun_string_part(text, at, found ? (size_t)(found - text.data) : text.size);
        at += line.size + 1;
        while (line.size && ends_line(line.data[line.size - 1]))
            line.size--;
        if (!line.size)
            return grun_invalid(err, "line %zu is empty", lines->count + 1);
        GRUN_TRY(GRUN_PUSH(lines, line, err));
    }
    if (!lines->count && wanted)
        return grun_invalid(err, "it is empty");
    if ((int64_t)lines->count < wanted)
        return grun_invalid(err, "it has %zu lines, but the vocabulary's size is %" PRId64,
                            lines->count, wanted);
    return GRUN_OK;
}

static grun_status find_field(grun_string *line, int64_t column, int delimiter, grun_error *err)
{
    for (int64_t i = 0; i <= column; i++) {
        const char *found = memchr(line->data, delimiter, line->size);
        size_t size = found ? (size_t)(found - line->data) : line->size;
        if (i < column && !found)
            return grun_invalid(err, "it has %" PRId64 " columns, but needs more than %" PRId64,
                                i + 1, column);
        *line = i < column ? grun_string_part(*line, size + 1, line->size)
                           : grun_string_part(*line, 0, size);
    }
    return GRUN_OK;
}

static grun_status read_entry(const grun_vocabulary_attrs *attrs, int64_t column, grun_string line,
                              size_t i, const grun_tensor *to, grun_error *err)
{
    if (column == GRUN_LINE_NUMBER) {
        ((uint64_t *)to->data)[i] = (uint64_t)attrs->first_number + i;
        return GRUN_OK;
    }
    GRUN_TRY(find_field(&line, column, (int)attrs->delimiter, err));
    if (to->dtype != GRUN_STRING)
        return grun_parse_number(line, to->dtype,
                                 (char *)to->data + i * grun_dtype_bytes(to->dtype), err);
    ((grun_string *)to->data)[i] = line;
    return GRUN_OK;
}

static grun_status read_column(const grun_dynamic_args *args, const grun_string_vec *lines,
                               int which, grun_dtype dtype, grun_tensor *out, grun_error *err)
{
    const grun_vocabulary_attrs *attrs = args->attrs;
    if (attrs->columns[which] == GRUN_LINE_NUMBER && dtype != GRUN_I64)
        return grun_invalid(err, "line numbers are int64, but the table takes %s",
                            grun_dtype_text(dtype));
    GRUN_TRY(grun_tensor_init(out, dtype, &GRUN_SHAPE((int64_t)lines->count), err));
    for (size_t i = 0; i < lines->count; i++) {
        GRUN_TRY(grun_stop_poll(args->stop, i, err));
        if (read_entry(attrs, attrs->columns[which], lines->items[i], i, out, err))
            return grun_error_prefix(err, "line %zu", i + 1);
    }
    return GRUN_OK;
}

static grun_status fill(const grun_dynamic_args *args, grun_string text, grun_error *err)
{
    GRUN_SCOPED_VEC grun_string_vec lines = { 0 };
    GRUN_SCOPED(grun_tensor) keys = { 0 };
    GRUN_SCOPED(grun_tensor) values = { 0 };
    grun_table_kind kind = grun_table_kind_of(args->in);
    GRUN_TRY(split_lines(text, ((const grun_vocabulary_attrs *)args->attrs)->lines, &lines, err));
    GRUN_TRY(read_column(args, &lines, 0, (grun_dtype)kind.key, &keys, err));
    GRUN_TRY(read_column(args, &lines, 1, (grun_dtype)kind.value, &values, err));
    grun_tensor in[] = { args->in[0], keys, values };
    return grun_op_eval(&grun_op_table_import,
                        &(grun_dynamic_args){ .inputs = 3, .in = in, .stop = args->stop }, err);
}

static grun_status load(const grun_dynamic_args *args, grun_error *err)
{
    GRUN_SCOPED(grun_tensor) file = { 0 };
    grun_path path;
    GRUN_TRY(grun_object_expect(args->in, &grun_table_class, err));
    GRUN_TRY(grun_path_from(grun_string_at(args->in[1].data, 0), &path, err));
    GRUN_TRY(
        grun_files_read(args->host ? args->host->files : NULL, path.text, args->stop, &file, err));
    if (fill(args, (grun_string){ file.data, grun_tensor_bytes(&file) }, err))
        return grun_error_prefix(err, "vocabulary \"%s\"", basename(path.text));
    return GRUN_OK;
}

const grun_op grun_op_load_vocabulary = { GRUN_OPERANDS("LoadVocabulary", 2, 2, 0),
                                          GRUN_OP_EFFECT | GRUN_OP_OBJECTS, .infer = infer,
                                          .run = load };
