/* Ops on strings. */
#include "kernels/text/text.h"
#include "kernels/varying.h"
#include "server/compile/compose/compose.h"
#include "server/dialects/tensorflow/texts.h"

#include <strings.h>

/* Applies the row's core op to the node's inputs. */
#define DIRECT_WITH(op, attrs)                                                                    \
    grun_ir_add_one((op)->ir, &(grun_ir_call){ (op)->row->core, attrs, sizeof *(attrs), (op)->in, \
                                               (op)->inputs })

static bool is_named(grun_string text, const char *name)
{
    return text.size == strlen(name) && !strncasecmp(text.data, name, text.size);
}

static void expect_utf8(grun_tf_call *op, const char *name)
{
    grun_string encoding = grun_tf_string(op, grun_tf_required(op, name));
    if (!is_named(encoding, "utf-8") && !is_named(encoding, "utf8"))
        grun_ir_fail(op->ir, GRUN_UNIMPLEMENTED,
                     "attribute \"%s\": only UTF-8 is supported, not \"%.*s\"", name,
                     GRUN_EXCERPT(encoding));
}

static grun_value *change_case(grun_tf_call *op)
{
    grun_unit_attrs attrs = { grun_tf_string(op, "encoding").size > 0 };
    if (attrs.utf8)
        grun_tf_choice(op, "encoding", "utf-8");
    return DIRECT_WITH(op, &attrs);
}

static grun_unit_attrs read_unit(grun_tf_call *op)
{
    return (grun_unit_attrs){ grun_tf_choice(op, "unit", "BYTE UTF8_CHAR") };
}

static grun_value *length(grun_tf_call *op)
{
    grun_unit_attrs attrs = read_unit(op);
    return DIRECT_WITH(op, &attrs);
}

static grun_value *substr(grun_tf_call *op)
{
    grun_ir *ir = op->ir;
    grun_unit_attrs attrs = read_unit(op);
    grun_value *x = op->in[0], *starts = grun_tf_int64(op, op->in[1]);
    grun_value *lengths =
        grun_tf_matching(op, grun_tf_int64(op, op->in[2]), "the lengths", starts, 0);
    if (starts->fact.shape.rank) {
        grun_value *shape =
            GRUN_EMIT(ir, broadcast_shapes, grun_ir_dims(ir, x), grun_ir_dims(ir, starts));
        x = GRUN_EMIT(ir, broadcast, x, shape);
        starts = GRUN_EMIT(ir, broadcast, starts, shape);
        lengths = GRUN_EMIT(ir, broadcast, lengths, shape);
    }
    return GRUN_EMIT_WITH(ir, substring, &attrs, x, starts, lengths);
}

static grun_value *join(grun_tf_call *op)
{
    return grun_ir_add_after(op->ir, &grun_op_join_text, grun_tf_text(op, "separator", ""), op->in,
                             op->inputs);
}

static grun_value *reduce_join(grun_tf_call *op)
{
    grun_join_along_attrs attrs = { grun_tf_bool(op, "keep_dims", false) };
    return GRUN_EMIT_WITH(op->ir, join_along, &attrs, op->in[0], op->in[1],
                          grun_tf_text(op, "separator", ""));
}

static grun_value *split(grun_tf_call *op)
{
    grun_split_text_attrs attrs = { op->row->variant,
                                    op->row->variant && grun_tf_bool(op, "skip_empty", true),
                                    grun_tf_int(op, "maxsplit", -1) };
    GRUN_EMIT_INTO(op->out, op->ir, split_text, &attrs, sizeof attrs, op->in[0], op->in[1]);
    return op->out[0];
}

static grun_value *int_list(grun_tf_call *op, grun_tf_list list)
{
    return grun_ir_constant(
        op->ir, &(grun_tensor){ GRUN_I64, GRUN_SHAPE((int64_t)list.count), (void *)list.items });
}

static grun_value *ngrams(grun_tf_call *op)
{
    grun_ngrams_attrs attrs = { grun_tf_int(op, "pad_width", 0),
                                grun_tf_bool(op, "preserve_short_sequences", false) };
    GRUN_EMIT_INTO(op->out, op->ir, ngrams, &attrs, sizeof attrs, op->in[0],
                   grun_tf_int64(op, op->in[1]), grun_tf_text(op, "separator", ""),
                   grun_tf_text(op, "left_pad", ""), grun_tf_text(op, "right_pad", ""),
                   int_list(op, grun_tf_ints(op, "ngram_widths")));
    op->out[1] = grun_ir_cast(op->ir, op->out[1], op->in[1]->fact.dtype);
    return op->out[0];
}

/* The static forms have attributes in place of the last inputs. */
static grun_value *regex(grun_tf_call *op)
{
    const grun_op *core = op->row->core;
    grun_value *in[3] = { op->in[0] };
    for (int i = 1; i < core->min_inputs; i++)
        in[i] = i < op->inputs
                    ? op->in[i]
                    : grun_tf_text(op, grun_tf_required(op, i == 1 ? "pattern" : "rewrite"), "");
    grun_regex_attrs attrs = { .every_match = grun_tf_bool(op, "replace_global", true) };
    if (in[1] && grun_fact_known(&in[1]->fact) && !in[1]->fact.shape.rank)
        (void)GRUN_IR_TRY(op->ir,
                          grun_regex_compile(grun_string_at(in[1]->fact.data, 0), &op->ir->arena,
                                             &attrs.compiled, &op->ir->error));
    return grun_ir_add_one(op->ir,
                           &(grun_ir_call){ core, &attrs, sizeof attrs, in, core->min_inputs });
}

static grun_value *hash_bucket(grun_tf_call *op)
{
    grun_hash_bucket_attrs attrs = { { op->row->variant },
                                     grun_tf_int(op, grun_tf_required(op, "num_buckets"), 1) };
    if (attrs.hash.kind == GRUN_MURMUR)
        attrs.hash.key[0] = 0xDECAFCAFFE;
    if (attrs.hash.kind == GRUN_SIPHASH) {
        grun_tf_list key = grun_tf_ints(op, "key");
        if (key.count != 2)
            return grun_tf_invalid(op, "attribute \"key\" must have 2 numbers, not %zu", key.count);
        memcpy(attrs.hash.key, key.items, sizeof attrs.hash.key);
    }
    return GRUN_EMIT_WITH(op->ir, hash_bucket, &attrs, op->in[0]);
}

static grun_value *to_number(grun_tf_call *op)
{
    grun_parse_numbers_attrs attrs = { grun_tf_dtype(op, "out_type", GRUN_F32) };
    return GRUN_EMIT_WITH(op->ir, parse_numbers, &attrs, op->in[0]);
}

static int32_t read_width(grun_tf_call *op, const char *name)
{
    int64_t width = grun_tf_int(op, name, -1);
    return width < 0 ? -1 : (int32_t)GRUN_MIN(width, INT32_MAX);
}

static grun_value *as_string(grun_tf_call *op)
{
    bool scientific = grun_tf_bool(op, "scientific", false),
         shortest = grun_tf_bool(op, "shortest", false);
    if (scientific && shortest)
        return grun_tf_invalid(op, "the notation cannot be both scientific and shortest");
    grun_print_attrs attrs = { read_width(op, "width"), read_width(op, "precision"),
                               grun_tf_character(op, "fill", 0),
                               scientific ? 'e'
                               : shortest ? 'g'
                                          : 'f' };
    return GRUN_EMIT_WITH(op->ir, print_elements, &attrs, op->in[0]);
}

static grun_string text_of(const grun_value *scalar)
{
    return scalar->fact.data ? grun_string_at(scalar->fact.data, 0) : (grun_string){ "", 0 };
}

static grun_value *format(grun_tf_call *op)
{
    grun_string rest = text_of(grun_tf_text(op, "template", "%s"));
    grun_string mark = text_of(grun_tf_text(op, "placeholder", "%s"));
    grun_summarize_attrs attrs = { grun_tf_int(op, "summarize", 3) };
    grun_value **parts = grun_ir_alloc(op->ir, 2 * (size_t)op->inputs + 1, sizeof(grun_value *));
    int count = 0;
    for (int i = 0; parts && i <= op->inputs; i++) {
        const char *found = mark.size ? memmem(rest.data, rest.size, mark.data, mark.size) : NULL;
        if (!found != (i == op->inputs))
            return grun_tf_invalid(op, "the template must have a placeholder for each of %d inputs",
                                   op->inputs);
        size_t size = found ? (size_t)(found - rest.data) : rest.size;
        parts[count++] = grun_ir_text(op->ir, (grun_string){ rest.data, size });
        if (found) {
            parts[count++] = GRUN_EMIT_WITH(op->ir, summarize, &attrs, op->in[i]);
            rest = (grun_string){ found + mark.size, rest.size - size - mark.size };
        }
    }
    return grun_ir_add_after(op->ir, &grun_op_join_text, grun_ir_zero(op->ir, GRUN_STRING), parts,
                             count);
}

/* A client's text does not belong in the operator's log, nor in a file that the client names. */
static grun_value *print_nothing(grun_tf_call *op)
{
    return op->outputs ? op->in[0] : NULL;
}

static grun_value *encode_base64(grun_tf_call *op)
{
    grun_base64_attrs attrs = { grun_tf_bool(op, "pad", false) };
    return GRUN_EMIT_WITH(op->ir, encode_base64, &attrs, op->in[0]);
}

static grun_value *decode_raw(grun_tf_call *op)
{
    grun_decode_raw_attrs attrs = { grun_tf_dtype(op, grun_tf_required(op, "out_type"), GRUN_U8),
                                    !grun_tf_bool(op, "little_endian", true) };
    return GRUN_EMIT_WITH(op->ir, decode_raw, &attrs, op->in[0]);
}

static grun_unicode_attrs read_unicode(grun_tf_call *op, const char *encoding)
{
    expect_utf8(op, encoding);
    int64_t replacement = grun_tf_int(op, "replacement_char", 0xFFFD);
    if (replacement < 0 || replacement > 0x10FFFF)
        grun_tf_invalid(op, "attribute \"replacement_char\" is no code point");
    return (grun_unicode_attrs){ grun_tf_choice(op, "errors", "replace ignore strict"),
                                 (int32_t)replacement,
                                 grun_tf_bool(op, "replace_control_characters", false) };
}

static grun_value *unicode_decode(grun_tf_call *op)
{
    grun_unicode_attrs attrs = read_unicode(op, "input_encoding");
    grun_value *results[3];
    GRUN_EMIT_INTO(results, op->ir, decode_utf8, &attrs, sizeof attrs, op->in[0]);
    for (int i = 1; i < op->outputs; i++)
        op->out[i] = results[i];
    return grun_ir_cast(op->ir, results[0], grun_tf_dtype(op, "Tsplits", GRUN_I64));
}

static grun_value *unicode_encode(grun_tf_call *op)
{
    grun_unicode_attrs attrs = read_unicode(op, "output_encoding");
    return GRUN_EMIT_WITH(op->ir, encode_utf8, &attrs, op->in[0], grun_tf_int64(op, op->in[1]));
}

static grun_value *decode_csv(grun_tf_call *op)
{
    grun_csv_attrs attrs = { grun_tf_character(op, "field_delim", ','),
                             grun_tf_bool(op, "use_quote_delim", true) };
    grun_value **in = grun_ir_alloc(op->ir, (size_t)op->inputs + 2, sizeof(grun_value *));
    if (!in)
        return NULL;
    in[0] = op->in[0];
    in[1] = grun_tf_text(op, "na_value", "");
    in[2] = int_list(op, grun_tf_ints(op, "select_cols"));
    for (int i = 1; i < op->inputs; i++)
        in[i + 2] = op->in[i];
    grun_ir_add(op->ir,
                &(grun_ir_call){ &grun_op_decode_csv, &attrs, sizeof attrs, in, op->inputs + 2,
                                 op->outputs },
                op->out);
    return op->out[0];
}

#define SPLIT "string string -> indices:int64 values:string shape:int64"
#define DECODE "string -> row_splits:Tsplits=int64 char_values:int32"

const grun_tf_op grun_tf_text_ops[] = {
    { "StringLower", "string -> string", change_case, &grun_op_lower_case },
    { "StringUpper", "string -> string", change_case, &grun_op_upper_case },
    { "StringStrip", "string -> string", grun_tf_direct, &grun_op_strip },
    { "StringLength", "string -> int32", length, &grun_op_text_length },
    { "Substr", "string T T -> string", substr },
    { "StringJoin", "N*string -> string", join },
    { "ReduceJoin", "string int32 -> string", reduce_join },
    { "StringSplit", SPLIT, split, .variant = true },
    { "StringSplitV2", SPLIT, split },
    { "StringNGrams", "string Tsplits=int64 -> ngrams:string ngrams_splits:Tsplits=int64", ngrams },
    { "RegexFullMatch", "string string -> bool", regex, &grun_op_regex_match },
    { "StaticRegexFullMatch", "string -> bool", regex, &grun_op_regex_match },
    { "RegexReplace", "string string string -> string", regex, &grun_op_regex_replace },
    { "StaticRegexReplace", "string -> string", regex, &grun_op_regex_replace },
    { "StringToHashBucket", "string -> int64", hash_bucket, .variant = GRUN_MURMUR },
    { "StringToHashBucketFast", "string -> int64", hash_bucket, .variant = GRUN_FARMHASH },
    { "StringToHashBucketStrong", "string -> int64", hash_bucket, .variant = GRUN_SIPHASH },
    { "StringToNumber", "string -> out_type=float32", to_number },
    { "AsString", "T -> string", as_string },
    { "StringFormat", "*T -> string", format },
    { "Print", "T *U -> T", print_nothing, .stateful = true },
    { "PrintV2", "string ->", print_nothing, .stateful = true },
    { "EncodeBase64", "string -> string", encode_base64 },
    { "DecodeBase64", "string -> string", grun_tf_direct, &grun_op_decode_base64 },
    { "DecodeRaw", "string -> out_type", decode_raw },
    { "UnicodeDecode", DECODE, unicode_decode },
    { "UnicodeDecodeWithOffsets", DECODE " char_to_byte_starts:int64", unicode_decode },
    { "UnicodeEncode", "int32 Tsplits=int64 -> string", unicode_encode },
    { "DecodeCSV", "string *OUT_TYPE -> *OUT_TYPE", decode_csv },
    { 0 },
};
