/* Filling and searching lookup tables. */
#include "kernels/state/table.h"

#include <pthread.h>

#include "common/map.h"
#include "kernels/state/items.h"
#include "kernels/varying.h"

/* An entry is one block: the value's elements, the bytes of its strings, and the key. */
typedef struct table {
    pthread_rwlock_t lock;
    grun_table_kind kind;
    bool filled;
    grun_map entries;
} table;

static void clear_entries(grun_map *entries)
{
    for (size_t i = 0; i < entries->capacity; i++)
        grun_free(entries->slots[i].value);
    grun_map_clear(entries);
}

static void clear(void *object)
{
    clear_entries(&((table *)object)->entries);
}

const grun_class grun_table_class = { "a table", GRUN_RESOURCE, sizeof(table), clear };

static grun_shape value_shape(const table *self)
{
    grun_shape shape = { self->kind.rank };
    memcpy(shape.dims, self->kind.dims, sizeof shape.dims);
    return shape;
}

static size_t value_count(const table *self)
{
    grun_shape shape = value_shape(self);
    return (size_t)grun_shape_count(&shape);
}

static size_t value_bytes(const table *self)
{
    return value_count(self) * grun_dtype_bytes((grun_dtype)self->kind.value);
}

/* The shape of the values of keys of this shape. */
static grun_status shape_for(const table *self, grun_shape keys, grun_shape *out, grun_error *err)
{
    grun_shape each = value_shape(self);
    GRUN_TRY(grun_expect_rank_fits(keys.rank + each.rank, err));
    grun_shape_append(&keys, &each, 0, each.rank);
    *out = keys;
    return GRUN_OK;
}

static grun_string key_at(const grun_tensor *keys, size_t i)
{
    if (keys->dtype == GRUN_STRING) {
        grun_string key = grun_string_at(keys->data, i);
        return key.size ? key : (grun_string){ "", 0 };
    }
    size_t size = keys->dtype == GRUN_I64 ? sizeof(int64_t) : sizeof(int32_t);
    return (grun_string){ (const char *)keys->data + i * size, size };
}

grun_status grun_table_declare(const grun_tensor *handle, const grun_table_kind *kind,
                               grun_error *err)
{
    GRUN_TRY(grun_object_expect(handle, &grun_table_class, err));
    if (kind->key != GRUN_I32 && kind->key != GRUN_I64 && kind->key != GRUN_STRING)
        return grun_invalid(err, "the keys of a table must be int32, int64 or string, not %s",
                            grun_dtype_text((grun_dtype)kind->key));
    table *self = handle->data;
    pthread_rwlock_wrlock(&self->lock);
    if (!self->kind.key)
        self->kind = *kind;
    grun_table_kind found = self->kind;
    pthread_rwlock_unlock(&self->lock);
    if (!memcmp(&found, kind, sizeof found))
        return GRUN_OK;
    return grun_invalid(err, "a table of another kind, from %s to %s, has this name",
                        grun_dtype_text((grun_dtype)found.key),
                        grun_dtype_text((grun_dtype)found.value));
}

grun_table_kind grun_table_kind_of(const grun_tensor *handle)
{
    table *self = handle->data;
    pthread_rwlock_rdlock(&self->lock);
    grun_table_kind kind = self->kind;
    pthread_rwlock_unlock(&self->lock);
    return kind;
}

static grun_status check_types(const table *self, grun_dtype key, grun_dtype value, grun_error *err)
{
    GRUN_TRY(grun_fact_expect_dtype(&(grun_fact){ key }, "the keys", self->kind.key, err));
    return grun_fact_expect_dtype(&(grun_fact){ value }, "the values", self->kind.value, err);
}

/* Programs look for TensorFlow's words. */
static grun_status expect_ready(const table *self, grun_error *err)
{
    if (self->filled || self->kind.is_mutable)
        return GRUN_OK;
    return grun_fail(err, GRUN_FAILED_PRECONDITION,
                     "Table not initialized: run the table's initializer first");
}

static grun_status expect_mutable(const table *self, grun_error *err)
{
    return self->kind.is_mutable ? GRUN_OK
                                 : grun_fail(err, GRUN_UNIMPLEMENTED, "the table is not mutable");
}

static grun_status find(table *self, const grun_dynamic_args *args, grun_error *err)
{
    const grun_tensor *keys = &args->in[1], *defaults = &args->in[2];
    grun_shape shape, each = value_shape(self);
    GRUN_TRY(check_types(self, keys->dtype, defaults->dtype, err));
    GRUN_TRY(shape_for(self, keys->shape, &shape, err));
    bool shared = grun_shape_equal(&defaults->shape, &each);
    if (!shared && !grun_shape_equal(&defaults->shape, &shape))
        return grun_invalid(err, "the default must have shape %s or %s, not %s",
                            grun_shape_text(&each).text, grun_shape_text(&shape).text,
                            grun_shape_text(&defaults->shape).text);
    GRUN_TRY(expect_ready(self, err));
    GRUN_TRY(grun_tensor_init(args->out, defaults->dtype, &shape, err));

    size_t size = value_bytes(self);
    for (size_t i = 0, count = size ? grun_tensor_count(keys) : 0; i < count; i++) {
        GRUN_TRY(grun_stop_poll(args->stop, i, err));
        grun_string key = key_at(keys, i);
        const char *value = grun_map_get(&self->entries, key.data, key.size);
        if (!value)
            value = (const char *)defaults->data + (shared ? 0 : i * size);
        memcpy((char *)args->out->data + i * size, value, size);
    }
    return grun_tensor_own_strings(args->out, err);
}

static grun_status put(const table *self, grun_map *entries, grun_string key, const void *value,
                       grun_error *err)
{
    size_t size = value_bytes(self), text_bytes = 0;
    size_t strings = self->kind.value == GRUN_STRING ? value_count(self) : 0;
    for (size_t i = 0; i < strings; i++)
        text_bytes += grun_string_at(value, i).size;
    void *entry = grun_alloc(size + text_bytes + key.size + 1, 1);
    if (!entry)
        return grun_no_memory(err, "a table");
    char *next = size ? mempcpy(entry, value, size) : entry;
    for (grun_string *text = entry; strings--; text++) {
        const char *from = text->data;
        text->data = next;
        next = text->size ? mempcpy(next, from, text->size) : next;
    }
    memcpy(next, key.data, key.size);

    void *old = grun_map_get(entries, key.data, key.size);
    grun_status status = grun_map_put(entries, next, key.size, entry, err);
    grun_free(status == GRUN_OK ? old : entry);
    return status;
}

/* Only a table that is not mutable asks, and its values are scalars. */
static grun_status refuse_second_value(const table *self, const void *old, const void *value,
                                       size_t position, grun_error *err)
{
    bool same = self->kind.value == GRUN_STRING
                    ? grun_strings_equal(grun_string_at(old, 0), grun_string_at(value, 0))
                    : !memcmp(old, value, value_bytes(self));
    return same ? GRUN_OK
                : grun_fail(err, GRUN_FAILED_PRECONDITION,
                            "the table has a different value for the same key, at entry %zu",
                            position + 1);
}

static grun_status put_all(const table *self, grun_map *entries, const grun_dynamic_args *args,
                           grun_error *err)
{
    const grun_tensor *keys = &args->in[1], *values = &args->in[2];
    grun_shape shape;
    GRUN_TRY(check_types(self, keys->dtype, values->dtype, err));
    GRUN_TRY(shape_for(self, keys->shape, &shape, err));
    GRUN_TRY(grun_expect_shape(&(grun_fact){ .shape = values->shape }, "the values", &shape, err));
    for (size_t i = 0, count = grun_tensor_count(keys), size = value_bytes(self); i < count; i++) {
        /* A live table is not left half changed for a deadline. */
        GRUN_TRY(grun_stop_poll(entries == &self->entries ? NULL : args->stop, i, err));
        grun_string key = key_at(keys, i);
        const void *value = (const char *)values->data + i * size;
        const void *old = self->kind.is_mutable ? NULL : grun_map_get(entries, key.data, key.size);
        GRUN_TRY(old ? refuse_second_value(self, old, value, i, err)
                     : put(self, entries, key, value, err));
    }
    return GRUN_OK;
}

static grun_status insert(table *self, const grun_dynamic_args *args, grun_error *err)
{
    GRUN_TRY(expect_mutable(self, err));
    return put_all(self, &self->entries, args, err);
}

static grun_status import(table *self, const grun_dynamic_args *args, grun_error *err)
{
    __attribute__((cleanup(clear_entries))) grun_map entries = { 0 };
    GRUN_TRY(put_all(self, &entries, args, err));
    if (self->filled && !self->kind.is_mutable)
        return entries.count == self->entries.count
                   ? GRUN_OK
                   : grun_fail(err, GRUN_FAILED_PRECONDITION,
                               "the table was already initialized with different data");
    clear_entries(&self->entries);
    self->entries = GRUN_MOVE(entries);
    self->filled = true;
    return GRUN_OK;
}

static grun_status remove_keys(table *self, const grun_dynamic_args *args, grun_error *err)
{
    GRUN_TRY(expect_mutable(self, err));
    GRUN_TRY(check_types(self, args->in[1].dtype, (grun_dtype)self->kind.value, err));
    for (size_t i = 0, count = grun_tensor_count(&args->in[1]); i < count; i++) {
        grun_string key = key_at(&args->in[1], i);
        grun_free(grun_map_remove(&self->entries, key.data, key.size));
    }
    return GRUN_OK;
}

static grun_status measure(table *self, const grun_dynamic_args *args, grun_error *err)
{
    return grun_give(args->out, GRUN_I64, (grun_shape){ 0 }, &self->entries.count, err);
}

static grun_status export(table *self, const grun_dynamic_args *args, grun_error *err)
{
    const grun_table_kind *wanted = args->attrs;
    grun_tensor *keys = &args->out[0], *values = &args->out[1];
    grun_shape list = GRUN_SHAPE((int64_t)self->entries.count), shape;
    GRUN_TRY(check_types(self, (grun_dtype)wanted->key, (grun_dtype)wanted->value, err));
    GRUN_TRY(expect_ready(self, err));
    GRUN_TRY(shape_for(self, list, &shape, err));
    GRUN_TRY(grun_tensor_init(keys, (grun_dtype)wanted->key, &list, err));
    GRUN_TRY(grun_tensor_init(values, (grun_dtype)wanted->value, &shape, err));
    char *key = keys->data, *value = values->data;
    for (size_t i = 0, size = value_bytes(self); i < self->entries.capacity; i++) {
        const grun_map_slot *slot = &self->entries.slots[i];
        if (!slot->value)
            continue;
        grun_string text = { slot->key, slot->key_bytes };
        key = keys->dtype == GRUN_STRING ? mempcpy(key, &text, sizeof text)
                                         : mempcpy(key, text.data, text.size);
        value = mempcpy(value, slot->value, size);
    }
    GRUN_TRY(grun_tensor_own_strings(keys, err));
    return grun_tensor_own_strings(values, err);
}

static grun_status locked(int (*lock)(pthread_rwlock_t *),
                          grun_status (*body)(table *, const grun_dynamic_args *, grun_error *),
                          const grun_dynamic_args *args, grun_error *err)
{
    GRUN_TRY(grun_object_expect(args->in, &grun_table_class, err));
    table *self = args->in->data;
    lock(&self->lock);
    grun_status status = body(self, args, err);
    pthread_rwlock_unlock(&self->lock);
    return status;
}

static grun_status make(const grun_dynamic_args *args, grun_error *err)
{
    GRUN_TRY(grun_object_new(&grun_table_class, args->out, err));
    return grun_table_declare(args->out, args->attrs, err);
}

static grun_status expect_table(grun_infer *op, grun_error *err)
{
    return grun_fact_expect_dtype(op->in, "the table", GRUN_RESOURCE, err);
}

static grun_status infer_find(grun_infer *op, grun_error *err)
{
    bool scalars = ((const grun_table_find_attrs *)op->attrs)->scalar_values;
    op->out[0] = grun_fact_of(op->in[2].dtype,
                              scalars ? op->in[1].shape : grun_shape_unknown(GRUN_UNKNOWN_RANK));
    return expect_table(op, err);
}

static grun_status infer_size(grun_infer *op, grun_error *err)
{
    op->out[0].dtype = GRUN_I64;
    return expect_table(op, err);
}

static grun_status infer_export(grun_infer *op, grun_error *err)
{
    const grun_table_kind *kind = op->attrs;
    op->out[0] = grun_some((grun_dtype)kind->key);
    op->out[1] = grun_fact_of((grun_dtype)kind->value, grun_shape_unknown(GRUN_UNKNOWN_RANK));
    return expect_table(op, err);
}

#define STATEFUL (GRUN_OP_EFFECT | GRUN_OP_OBJECTS)
const grun_op grun_op_new_table = { GRUN_OPERANDS("NewTable", 0, 0, 1), STATEFUL | GRUN_OP_BRIEF,
                                    .infer = grun_infer_resource, .run = make };

#define TABLE_OP(id, text, inputs, results, more_traits, rule, lock, body)             \
    static grun_status run_##body(const grun_dynamic_args *args, grun_error *err)      \
    {                                                                                  \
        return locked(pthread_rwlock_##lock, body, args, err);                         \
    }                                                                                  \
    const grun_op grun_op_table_##id = { GRUN_OPERANDS(text, inputs, inputs, results), \
                                         STATEFUL | (more_traits), .infer = (rule),    \
                                         .run = run_##body }
TABLE_OP(find, "TableFind", 3, 1, GRUN_OP_BRIEF, infer_find, rdlock, find);
TABLE_OP(size, "TableSize", 1, 1, GRUN_OP_BRIEF, infer_size, rdlock, measure);
TABLE_OP(export, "TableExport", 1, 2, 0, infer_export, rdlock, export);
TABLE_OP(insert, "TableInsert", 3, 0, 0, expect_table, wrlock, insert);
TABLE_OP(import, "TableImport", 3, 0, 0, expect_table, wrlock, import);
TABLE_OP(remove, "TableRemove", 2, 0, GRUN_OP_BRIEF, expect_table, wrlock, remove_keys);
