/* RapidJSON and <charconv> for C. */
#include "server/api/rapidjson.h"

#include <charconv>
#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>
#include <rapidjson/writer.h>

using rapidjson::SizeType;

namespace
{

struct Relay : rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Relay> {
    grun_json_event event;
    void *context;

    bool tell(grun_json_kind kind, const char *text = nullptr, size_t size = 0) const
    {
        return event(context, kind, text, size);
    }
    bool Null()
    {
        return tell(GRUN_JSON_NULL);
    }
    bool Bool(bool value)
    {
        return tell(value ? GRUN_JSON_TRUE : GRUN_JSON_FALSE);
    }
    bool RawNumber(const char *text, SizeType size, bool)
    {
        return tell(GRUN_JSON_NUMBER, text, size);
    }
    bool String(const char *text, SizeType size, bool)
    {
        return tell(GRUN_JSON_STRING, text, size);
    }
    bool StartArray()
    {
        return tell(GRUN_JSON_ARRAY);
    }
    bool StartObject()
    {
        return tell(GRUN_JSON_OBJECT);
    }
    bool EndArray(SizeType)
    {
        return tell(GRUN_JSON_END);
    }
    bool EndObject(SizeType)
    {
        return tell(GRUN_JSON_END);
    }
};

struct Cursor {
    using Ch = char;
    char *at;

    void Put(char c)
    {
        *at++ = c;
    }
    void Flush()
    {
    }
};

template <typename T> bool read(const char *text, size_t size, T *out)
{
    auto [end, fault] = std::from_chars(text, text + size, *out);
    return fault == std::errc() && end == text + size;
}

template <typename T> size_t spell(char *out, T value)
{
    return std::to_chars(out, out + GRUN_JSON_NUMBER_BYTES, value).ptr - out;
}

} // namespace

const char *grun_json_scan(char *text, grun_json_event event, void *context, size_t *at)
{
    /* Numbers stay text until their type is known: by way of a double, some would round twice. */
    constexpr unsigned flags = rapidjson::kParseInsituFlag | rapidjson::kParseNumbersAsStringsFlag |
                               rapidjson::kParseNanAndInfFlag;
    rapidjson::InsituStringStream stream(text);
    Relay relay{ {}, event, context };
    rapidjson::ParseResult result = rapidjson::Reader().Parse<flags>(stream, relay);
    *at = result.Offset();
    return result.IsError() ? rapidjson::GetParseError_En(result.Code()) : nullptr;
}

size_t grun_json_quote(char *out, const char *text, size_t size)
{
    Cursor cursor{ out };
    rapidjson::Writer<Cursor>(cursor).String(size ? text : "", static_cast<SizeType>(size));
    return cursor.at - out;
}

#define NUMBER(tag, T)                                               \
    bool grun_json_read_##tag(const char *text, size_t size, T *out) \
    {                                                                \
        return read(text, size, out);                                \
    }                                                                \
    size_t grun_json_spell_##tag(char *out, T value)                 \
    {                                                                \
        return spell(out, value);                                    \
    }
NUMBER(f32, float)
NUMBER(f64, double)
NUMBER(i64, int64_t)
NUMBER(u64, uint64_t)
