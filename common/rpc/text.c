/* Translates the text format to the wire format, which is then decoded as any other message is. */
#include "common/rpc/text.h"

#include <assert.h>
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/encoding.h"
#include "common/varint.h"

#define MAX_WORD_BYTES 400
#define MAX_FIELDS 256 /* in one message type */
#define SNIFFED_BYTES 4096
#define ANY_VALUE 2 /* the field of an Any that holds its message */
#define END (-1)

typedef const ProtobufCMessageDescriptor message_type;
typedef const ProtobufCFieldDescriptor field_type; /* NULL for a field that is being skipped */

typedef struct parser {
    const char *at, *end;
    const char *token; /* where the last one began, which is what an error points to */
    char word[MAX_WORD_BYTES + 1];
    const grun_text_rules *rules;
    grun_bytes wire;
    grun_error *err;
} parser;

/* ---- Tokens */

/* Skips spaces and comments, and gives the next character. */
static int peek(parser *p)
{
    for (bool comment = false; p->at < p->end; p->at++) {
        comment = *p->at == '#' || (comment && *p->at != '\n' && *p->at != '\r');
        if (!comment && !isspace((unsigned char)*p->at))
            break;
    }
    p->token = p->at;
    return p->at < p->end ? (unsigned char)*p->at : END;
}

static bool accept(parser *p, char symbol)
{
    bool found = peek(p) == symbol;
    p->at += found;
    return found;
}

static grun_status expected(parser *p, const char *what)
{
    int found = peek(p);
    if (found == END)
        return grun_invalid(p->err, "expected %s, but the text ends", what);
    if (!isprint(found))
        return grun_invalid(p->err, "expected %s, but found the byte 0x%02x", what, found);
    return grun_invalid(p->err, "expected %s, but found '%c'", what, found);
}

/* A name, a number or a type's address. */
static grun_status take_word(parser *p, const char *what)
{
    size_t length = 0;
    if (accept(p, '-')) {
        p->word[length++] = '-';
        peek(p);
    }
    for (; p->at < p->end &&
           (isalnum((unsigned char)*p->at) || (*p->at && strchr("_.+-/", *p->at)));) {
        if (length == MAX_WORD_BYTES)
            return grun_invalid(p->err, "a word is longer than %d bytes", MAX_WORD_BYTES);
        p->word[length++] = *p->at++;
    }
    p->word[length] = '\0';
    return length ? GRUN_OK : expected(p, what);
}

/* ---- The wire */

static grun_status put_tag(parser *p, uint32_t number, ProtobufCWireType type)
{
    return grun_varint_put(&p->wire, (uint64_t)number << 3 | type, p->err);
}

/* Gives the offset of the field's contents. */
static grun_status begin_delimited(parser *p, uint32_t number, size_t *start)
{
    GRUN_TRY(put_tag(p, number, PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED));
    GRUN_TRY(GRUN_RESERVE(&p->wire, GRUN_PADDED_VARINT_BYTES, p->err));
    *start = p->wire.count += GRUN_PADDED_VARINT_BYTES;
    return GRUN_OK;
}

static grun_status end_delimited(parser *p, size_t start)
{
    if (p->wire.count - start > INT32_MAX)
        return grun_invalid(p->err, "a field is above the limit of 2 GiB");
    grun_varint_pad(p->wire.items + start - GRUN_PADDED_VARINT_BYTES,
                    (uint32_t)(p->wire.count - start));
    return GRUN_OK;
}

/* ---- Strings */

/* Takes from `least` to `most` digits. */
static bool take_digits(parser *p, int base, int least, int most, uint32_t *out)
{
    static const char digits[] = "0123456789abcdef";
    int count = 0;
    for (*out = 0; count < most && p->at < p->end; count++, p->at++) {
        const char *digit = memchr(digits, tolower((unsigned char)*p->at), (size_t)base);
        if (!digit)
            break;
        *out = *out * (uint32_t)base + (uint32_t)(digit - digits);
    }
    return count >= least;
}

static grun_status put_utf8(parser *p, uint32_t point)
{
    int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    GRUN_TRY(GRUN_PUSH(&p->wire, (char)((more ? 0xff80 >> more : 0) | point >> 6 * more), p->err));
    while (more--)
        GRUN_TRY(GRUN_PUSH(&p->wire, (char)(0x80 | (point >> 6 * more & 0x3f)), p->err));
    return GRUN_OK;
}

static bool take_code_point(parser *p, int digits, uint32_t *point)
{
    if (!take_digits(p, 16, digits, digits, point))
        return false;
    if (*point >> 10 == 0x36 && p->end - p->at >= 2 && memcmp(p->at, "\\u", 2) == 0) {
        uint32_t low;
        p->at += 2;
        if (!take_digits(p, 16, 4, 4, &low) || low >> 10 != 0x37)
            return false;
        *point = 0x10000 + ((*point & 0x3ff) << 10 | (low & 0x3ff));
    }
    return *point <= 0x10ffff;
}

/* The backslash has been taken. */
static grun_status parse_escape(parser *p)
{
    static const char letters[] = "abfnrtv?\\'\"", meanings[] = "\a\b\f\n\r\t\v?\\'\"";
    p->token = p->at - 1;
    uint32_t value;
    if (take_digits(p, 8, 1, 3, &value))
        return GRUN_PUSH(&p->wire, (char)value, p->err);
    int letter = p->at < p->end ? (unsigned char)*p->at++ : 0;
    const char *simple = memchr(letters, letter, sizeof letters - 1);
    if (simple)
        return GRUN_PUSH(&p->wire, meanings[simple - letters], p->err);
    if (tolower(letter) == 'x' && take_digits(p, 16, 1, 2, &value))
        return GRUN_PUSH(&p->wire, (char)value, p->err);
    if (tolower(letter) == 'u' && take_code_point(p, letter == 'u' ? 4 : 8, &value))
        return put_utf8(p, value);
    return grun_invalid(p->err, "a string has an invalid escape");
}

static bool at_string(parser *p)
{
    return peek(p) == '"' || peek(p) == '\'';
}

/* Adjacent strings are one. */
static grun_status parse_string(parser *p, uint32_t number)
{
    size_t start;
    GRUN_TRY(begin_delimited(p, number, &start));
    while (at_string(p)) {
        const char *quote = p->at++;
        for (char next; p->at < p->end && *p->at != *quote && *p->at != '\n';) {
            next = *p->at++;
            GRUN_TRY(next == '\\' ? parse_escape(p) : GRUN_PUSH(&p->wire, next, p->err));
        }
        p->token = quote;
        if (p->at == p->end || *p->at++ != *quote)
            return grun_invalid(p->err, "a string does not end on its line");
    }
    return end_delimited(p, start);
}

/* ---- Numbers. Each reader takes the word, and gives its bits. */

static bool read_integer(const char *word, bool is_signed, int width, uint64_t *bits)
{
    bool negative = *word == '-';
    char *end;
    errno = 0;
    uint64_t size = strtoull(word + negative, &end, 0);
    uint64_t most = (UINT64_MAX >> (64 - width + is_signed)) + negative;
    *bits = negative ? -size : size;
    return isdigit((unsigned char)word[negative]) && !*end && !errno && size <= most &&
           (is_signed || !negative);
}

static bool read_real(const char *word, int width, uint64_t *bits)
{
    char *end;
    double wide = strtod(word, &end);
    float narrow = (float)wide;
    memcpy(bits, width == 32 ? (void *)&narrow : (void *)&wide, (size_t)width / 8);
    return end > word && (!*end || strcasecmp(end, "f") == 0);
}

static bool read_bool(const char *word, uint64_t *bits)
{
    static const char *const spellings[] = { "false", "true", "f", "t", "0", "1" };
    for (size_t i = 0; i < GRUN_COUNT(spellings); i++) {
        *bits = i % 2;
        if (strcasecmp(word, spellings[i]) == 0)
            return true;
    }
    return false;
}

static bool read_constant(const parser *p, field_type *field, uint64_t *bits)
{
    int32_t value;
    if (field->type == PROTOBUF_C_TYPE_ENUM) {
        const ProtobufCEnumValue *named =
            protobuf_c_enum_descriptor_get_value_by_name(field->descriptor, p->word);
        if (!named)
            return false;
        value = named->value;
    } else if (field->type != PROTOBUF_C_TYPE_INT32 || !p->rules->constant ||
               !p->rules->constant(p->word, &value)) {
        return false;
    }
    *bits = (uint64_t)(int64_t)value;
    return true;
}

static grun_status parse_number(parser *p, field_type *field)
{
    enum {
        SIGNED = 1,
        ZIGZAG = 2,
        FIXED = 4,
        REAL = 8
    };
    static const struct {
        const char *noun;
        int width, form;
    } kinds[] = {
        [PROTOBUF_C_TYPE_INT32] = { "an int32", 32, SIGNED },
        [PROTOBUF_C_TYPE_SINT32] = { "an int32", 32, SIGNED | ZIGZAG },
        [PROTOBUF_C_TYPE_SFIXED32] = { "an int32", 32, SIGNED | FIXED },
        [PROTOBUF_C_TYPE_INT64] = { "an int64", 64, SIGNED },
        [PROTOBUF_C_TYPE_SINT64] = { "an int64", 64, SIGNED | ZIGZAG },
        [PROTOBUF_C_TYPE_SFIXED64] = { "an int64", 64, SIGNED | FIXED },
        [PROTOBUF_C_TYPE_UINT32] = { "a uint32", 32 },
        [PROTOBUF_C_TYPE_FIXED32] = { "a uint32", 32, FIXED },
        [PROTOBUF_C_TYPE_UINT64] = { "a uint64", 64 },
        [PROTOBUF_C_TYPE_FIXED64] = { "a uint64", 64, FIXED },
        [PROTOBUF_C_TYPE_FLOAT] = { "a number", 32, REAL | FIXED },
        [PROTOBUF_C_TYPE_DOUBLE] = { "a number", 64, REAL | FIXED },
        [PROTOBUF_C_TYPE_BOOL] = { "true or false", 1 },
        [PROTOBUF_C_TYPE_ENUM] = { "one of its names", 32, SIGNED },
    };
    const char *noun = kinds[field->type].noun;
    int width = kinds[field->type].width, form = kinds[field->type].form;
    GRUN_TRY(take_word(p, noun));
    uint64_t bits = 0;
    bool valid = form & REAL  ? read_real(p->word, width, &bits)
                 : width == 1 ? read_bool(p->word, &bits)
                              : read_integer(p->word, form & SIGNED, width, &bits) ||
                                    read_constant(p, field, &bits);
    if (!valid)
        return grun_invalid(p->err, "field \"%s\" takes %s, not %s", field->name, noun, p->word);
    if (form & FIXED) {
        GRUN_TRY(put_tag(p, field->id,
                         width == 32 ? PROTOBUF_C_WIRE_TYPE_32BIT : PROTOBUF_C_WIRE_TYPE_64BIT));
        return grun_bytes_add(&p->wire, &bits, (size_t)width / 8, p->err);
    }
    GRUN_TRY(put_tag(p, field->id, PROTOBUF_C_WIRE_TYPE_VARINT));
    return grun_varint_put(&p->wire, form & ZIGZAG ? bits << 1 ^ -(bits >> 63) : bits, p->err);
}

/* ---- Messages */

static grun_status parse_fields(parser *p, message_type *type, int closer, int depth);

static bool at_message(parser *p)
{
    return peek(p) == '{' || peek(p) == '<';
}

static grun_status parse_message(parser *p, uint32_t number, message_type *type, int depth)
{
    if (!at_message(p))
        return expected(p, "'{'");
    if (depth == GRUN_MAX_MESSAGE_DEPTH)
        return grun_invalid(p->err, "messages are nested too deeply: the limit is %d", depth);
    int closer = *p->at++ == '{' ? '}' : '>';
    size_t start;
    GRUN_TRY(begin_delimited(p, number, &start));
    GRUN_TRY(parse_fields(p, type, closer, depth + 1));
    p->at++;
    return end_delimited(p, start);
}

static grun_status skip_value(parser *p, int depth)
{
    size_t count = p->wire.count;
    GRUN_TRY(at_message(p)  ? parse_message(p, 0, NULL, depth)
             : at_string(p) ? parse_string(p, 0)
                            : take_word(p, "a value"));
    p->wire.count = count;
    return GRUN_OK;
}

static grun_status parse_value(parser *p, field_type *field, int depth)
{
    if (!field)
        return skip_value(p, depth);
    if (field->type == PROTOBUF_C_TYPE_MESSAGE)
        return parse_message(p, field->id, field->descriptor, depth);
    if (field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_BYTES)
        return at_string(p) ? parse_string(p, field->id) : expected(p, "a string in quotes");
    return parse_number(p, field);
}

/* What follows a field's name: one value, or a list. */
static grun_status parse_values(parser *p, field_type *field, int depth)
{
    if (!accept(p, ':') && !at_message(p) && peek(p) != '[')
        return expected(p, "':' or '{'");
    if ((field && field->label != PROTOBUF_C_LABEL_REPEATED) || !accept(p, '['))
        return parse_value(p, field, depth);
    while (!accept(p, ']')) {
        GRUN_TRY(parse_value(p, field, depth));
        if (!accept(p, ',') && peek(p) != ']')
            return expected(p, "',' or ']'");
    }
    return GRUN_OK;
}

static grun_status skip_unknown(parser *p, message_type *type, int depth)
{
    if (type && p->rules->strict)
        return grun_invalid(p->err, "%s has no field \"%s\"", type->short_name, p->word);
    return parse_values(p, NULL, depth);
}

/* An extension, or the message in an Any. The bracket has been taken. */
static grun_status parse_bracketed(parser *p, message_type *type, int depth)
{
    GRUN_TRY(take_word(p, "a type's name"));
    if (!accept(p, ']'))
        return expected(p, "']'");
    const char *slash = strrchr(p->word, '/');
    if (!type || !slash || !p->rules->any || strcmp(slash + 1, p->rules->any->name) != 0)
        return skip_unknown(p, type, depth);
    accept(p, ':');
    return parse_message(p, ANY_VALUE, p->rules->any, depth);
}

static grun_status parse_field(parser *p, message_type *type, bool *seen, int depth)
{
    if (accept(p, '['))
        return parse_bracketed(p, type, depth);
    GRUN_TRY(take_word(p, depth ? "a field's name or '}'" : "a field's name"));
    field_type *field =
        type ? protobuf_c_message_descriptor_get_field_by_name(type, p->word) : NULL;
    if (!field)
        return skip_unknown(p, type, depth);
    if (field->label != PROTOBUF_C_LABEL_REPEATED && seen[field - type->fields])
        return grun_invalid(p->err, "field \"%s\" occurs twice", field->name);
    seen[field - type->fields] = true;
    return parse_values(p, field, depth);
}

/* Stops at `closer`. With no type, every field is skipped. */
static grun_status parse_fields(parser *p, message_type *type, int closer, int depth)
{
    assert(!type || type->n_fields <= MAX_FIELDS);
    bool seen[MAX_FIELDS] = { 0 };
    while (peek(p) != closer) {
        GRUN_TRY(parse_field(p, type, seen, depth));
        if (!accept(p, ','))
            accept(p, ';');
    }
    return GRUN_OK;
}

/* ---- Files */

bool grun_is_text(const void *data, size_t size_bytes)
{
    const unsigned char *bytes = data;
    for (size_t i = 0; i < GRUN_MIN(size_bytes, SNIFFED_BYTES); i++)
        if (iscntrl(bytes[i]) && !isspace(bytes[i]))
            return grun_text_is_utf16((grun_string){ data, size_bytes });
    return true;
}

static grun_status blame_place(grun_string text, const char *place, grun_error *err)
{
    size_t line = 1, column = 1;
    for (const char *at = text.data; at < place; at++) {
        bool ends_line = *at == '\n' || (*at == '\r' && (at + 1 == place || at[1] != '\n'));
        line += ends_line;
        column = ends_line ? 1 : column + ((*at & 0xc0) != 0x80);
    }
    return grun_error_prefix(err, "line %zu, column %zu", line, column);
}

static void parser_clear(parser *p)
{
    grun_bytes_clear(&p->wire);
}

grun_status grun_decode_text(message_type *type, grun_string text, const grun_text_rules *rules,
                             grun_arena *arena, void *out, grun_error *err)
{
    GRUN_SCOPED(grun_bytes) converted = { 0 };
    GRUN_TRY(grun_text_normalise(&text, &converted, err));
    GRUN_SCOPED(parser) p = { text.data, text.data + text.size, .rules = rules, .err = err };
    if (parse_fields(&p, type, END, 0) != GRUN_OK)
        return blame_place(text, p.token, err);
    return grun_decode_bytes(type, p.wire.items, p.wire.count, arena, out, err);
}
