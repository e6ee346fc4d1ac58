/* Reading tensors from a checkpoint, each straight into its own buffer. */
#include <inttypes.h>

#include "common/rpc/tensorflow.h"
#include "common/rpc/tensors.h"
#include "common/varint.h"
#include "server/dialects/tensorflow/checkpoint/bundle.h"

#define PIECE_BYTES ((size_t)256 << 10) /* checked while it is still in the cache */
#define QUOTED(name) (int)GRUN_MIN((name).size, 300), (name).data

typedef Tensorflow__BundleEntryProto entry;

static grun_status read_header(grun_bundle *bundle, grun_error *err)
{
    if (!bundle->rows.count || bundle->rows.items[0].key.size)
        return grun_fail(err, GRUN_DATA_LOSS, "it has no header");
    grun_string value = bundle->rows.items[0].value;
    Tensorflow__BundleHeaderProto *header;
    GRUN_TRY(grun_decode_bytes(&tensorflow__bundle_header_proto__descriptor, value.data, value.size,
                               &bundle->arena, &header, err));
    if (header->endianness)
        return grun_fail(err, GRUN_UNIMPLEMENTED, "big-endian checkpoints are not supported");
    if (header->version && header->version->min_consumer > GRUN_BUNDLE_VERSION)
        return grun_fail(err, GRUN_UNIMPLEMENTED, "version %d of the format is not supported",
                         header->version->min_consumer);
    if (header->num_shards < 0 || header->num_shards > GRUN_MAX_SHARDS)
        return grun_fail(err, GRUN_DATA_LOSS, "it claims %d shards", header->num_shards);
    bundle->shards = header->num_shards;
    return GRUN_OK;
}

grun_status grun_bundle_open(grun_bundle *bundle, grun_error *err)
{
    grun_path path;
    GRUN_TRY(grun_bundle_index_path(bundle->prefix.text, &path, err));
    GRUN_TRY(grun_file_open(bundle->files, path.text, &bundle->index, err));
    size_t size_bytes = bundle->index.size_bytes;
    char *contents = grun_arena_alloc(&bundle->arena, size_bytes, 1);
    if (!contents)
        return grun_no_memory(err, bundle->index.name);
    GRUN_TRY(grun_file_read(&bundle->index, 0, size_bytes, contents, bundle->stop, err));
    if (grun_sorted_table_read((grun_string){ contents, size_bytes }, &bundle->arena, &bundle->rows,
                               err) != GRUN_OK ||
        read_header(bundle, err) != GRUN_OK)
        return grun_error_prefix(err, "%s", bundle->index.name);
    for (size_t i = 1; i < bundle->rows.count; i++) {
        grun_sorted_row *row = &bundle->rows.items[i];
        GRUN_TRY(grun_map_put(&bundle->by_key, row->key.data, row->key.size, row, err));
    }
    return GRUN_OK;
}

void grun_bundle_clear(grun_bundle *bundle)
{
    grun_file_clear(&bundle->index);
    grun_file_clear(&bundle->shard);
    grun_free(bundle->rows.items);
    grun_map_clear(&bundle->by_key);
    grun_arena_clear(&bundle->arena);
}

static grun_status blame_index(const grun_bundle *bundle, grun_error *err)
{
    return grun_error_prefix(err, "%s", bundle->index.name);
}

grun_status grun_bundle_entry(const grun_bundle *bundle, const grun_sorted_row *row,
                              grun_arena *arena, entry **out, grun_error *err)
{
    if (grun_decode_bytes(&tensorflow__bundle_entry_proto__descriptor, row->value.data,
                          row->value.size, arena, out, err) != GRUN_OK)
        return blame_index(bundle, err);
    if (!(*out)->n_slices && ((*out)->shard_id < 0 || (*out)->shard_id >= bundle->shards))
        return grun_fail(err, GRUN_DATA_LOSS, "%s: there is no shard %d", bundle->index.name,
                         (*out)->shard_id);
    return GRUN_OK;
}

/* Gives an entry, which must be of that type, and its shape. */
static grun_status find(grun_bundle *bundle, grun_string key, grun_dtype dtype, entry **out,
                        grun_shape *shape, grun_error *err)
{
    const grun_sorted_row *row = grun_map_get(&bundle->by_key, key.data, key.size);
    if (!row)
        return grun_fail(err, GRUN_NOT_FOUND, "not found in checkpoint %s", bundle->index.name);
    GRUN_TRY(grun_bundle_entry(bundle, row, &bundle->arena, out, err));
    grun_dtype stored;
    if (grun_tf_dtype_read((*out)->dtype, &stored, err) != GRUN_OK ||
        grun_tf_shape_read((*out)->shape, shape, err) != GRUN_OK)
        return blame_index(bundle, err);
    if (stored != dtype)
        return grun_invalid(err, "%s has it as %s, not %s", bundle->index.name,
                            grun_dtype_text(stored), grun_dtype_text(dtype));
    if (!grun_shape_known(shape))
        return grun_fail(err, GRUN_DATA_LOSS, "%s: its shape is not known", bundle->index.name);
    return GRUN_OK;
}

static grun_status corrupt(const grun_bundle *bundle, const char *fault, grun_error *err)
{
    return grun_fail(err, GRUN_DATA_LOSS, "%s: the file is corrupt: %s", bundle->shard.name, fault);
}

static grun_status verify(const grun_bundle *bundle, const entry *stored, uint32_t crc,
                          grun_error *err)
{
    return grun_crc_mask(crc) == stored->crc32c
               ? GRUN_OK
               : corrupt(bundle, "the tensor fails its checksum", err);
}

static grun_status read_numbers(grun_bundle *bundle, const entry *stored, grun_tensor *tensor,
                                grun_error *err)
{
    uint32_t crc = 0;
    for (size_t done = 0, size_bytes = (size_t)stored->size; done < size_bytes;) {
        size_t piece = GRUN_MIN(size_bytes - done, PIECE_BYTES);
        char *to = (char *)tensor->data + done;
        GRUN_TRY(grun_file_read(&bundle->shard, (uint64_t)stored->offset + done, piece, to,
                                bundle->stop, err));
        crc = grun_crc32c(crc, to, piece);
        done += piece;
    }
    GRUN_TRY(verify(bundle, stored, crc, err));
    return grun_tensor_check_elements(tensor, err);
}

uint32_t grun_bundle_lengths_crc(const grun_tensor *strings)
{
    uint32_t crc = 0;
    for (size_t i = 0, count = grun_tensor_count(strings); i < count; i++) {
        uint64_t length = ((const grun_string *)strings->data)[i].size;
        crc = grun_crc32c(crc, &length, length > UINT32_MAX ? 8 : 4);
    }
    return crc;
}

/* The lengths, a checksum of those, and then the bytes. */
static grun_status read_strings(grun_bundle *bundle, const entry *stored, grun_tensor *tensor,
                                grun_error *err)
{
    GRUN_AUTO_FREE char *bytes = grun_alloc((size_t)stored->size, 1);
    if (!bytes)
        return grun_no_memory(err, "a string tensor");
    grun_string rest = { bytes, (size_t)stored->size }, *strings = tensor->data;
    GRUN_TRY(grun_file_read(&bundle->shard, (uint64_t)stored->offset, rest.size, bytes,
                            bundle->stop, err));
    size_t count = grun_tensor_count(tensor), text_bytes = 0;
    for (size_t i = 0; i < count; i++)
        if (!grun_varint_take(&rest, &strings[i].size) ||
            __builtin_add_overflow(text_bytes, strings[i].size, &text_bytes))
            return corrupt(bundle, "a string's length is malformed", err);
    if (rest.size < sizeof(uint32_t) || rest.size - sizeof(uint32_t) != text_bytes)
        return corrupt(bundle, "the lengths of the strings do not add up", err);
    uint32_t crc = grun_crc32c(grun_bundle_lengths_crc(tensor), rest.data, rest.size);
    GRUN_TRY(verify(bundle, stored, crc, err));
    const char *text = rest.data + sizeof(uint32_t);
    for (size_t i = 0; i < count; text += strings[i++].size)
        strings[i].data = text;
    return grun_tensor_own_strings(tensor, err);
}

/* Nothing is allocated for more than the shard really holds. */
static grun_status read_stored(grun_bundle *bundle, const entry *stored, grun_dtype dtype,
                               const grun_shape *shape, grun_tensor *out, grun_error *err)
{
    if (!bundle->shard.name || bundle->shard_id != stored->shard_id) {
        grun_file_clear(&bundle->shard);
        grun_path path;
        bundle->shard_id = stored->shard_id;
        GRUN_TRY(grun_bundle_shard_path(bundle->prefix.text, stored->shard_id, bundle->shards,
                                        &path, err));
        GRUN_TRY(grun_file_open(bundle->files, path.text, &bundle->shard, err));
    }
    GRUN_TRY(
        grun_file_expect(&bundle->shard, (uint64_t)stored->offset, (uint64_t)stored->size, err));
    GRUN_SCOPED(grun_tensor) tensor = { dtype, *shape };
    if (dtype == GRUN_STRING ? (size_t)stored->size < grun_tensor_count(&tensor)
                             : (size_t)stored->size != grun_tensor_bytes(&tensor))
        return grun_fail(err, GRUN_DATA_LOSS, "%s: %" PRId64 " bytes cannot be %s%s",
                         bundle->index.name, stored->size, grun_dtype_text(dtype),
                         grun_shape_text(shape).text);
    GRUN_TRY(grun_tensor_init(&tensor, dtype, shape, err));
    GRUN_TRY((dtype == GRUN_STRING ? read_strings : read_numbers)(bundle, stored, &tensor, err));
    *out = GRUN_MOVE(tensor);
    return GRUN_OK;
}

/* A tensor that is put together from the parts that were stored. */
typedef struct mosaic {
    grun_partition wanted;
    grun_tensor tensor;
    GRUN_VEC(grun_partition) filled;
    int64_t filled_count; /* of elements */
    grun_arena text;      /* holds the parts whose strings the tensor borrows */
} mosaic;

static void mosaic_clear(mosaic *m)
{
    grun_tensor_clear(&m->tensor);
    grun_free(m->filled.items);
    grun_arena_clear(&m->text);
}

static grun_status add_part(grun_bundle *bundle, mosaic *m, grun_string key,
                            const grun_partition *part, grun_error *err)
{
    grun_partition fresh = grun_partition_overlap(&m->wanted, part);
    if (!grun_shape_count(&fresh.shape))
        return GRUN_OK;
    for (size_t i = 0; i < m->filled.count; i++) {
        grun_partition twice = grun_partition_overlap(&fresh, &m->filled.items[i]);
        if (grun_shape_count(&twice.shape))
            return grun_fail(err, GRUN_DATA_LOSS, "%s: its slices overlap", bundle->index.name);
    }
    GRUN_TRY(GRUN_PUSH(&m->filled, fresh, err));
    m->filled_count += grun_shape_count(&fresh.shape);

    entry *stored;
    grun_shape shape;
    GRUN_TRY(find(bundle, key, m->tensor.dtype, &stored, &shape, err));
    GRUN_SCOPED(grun_tensor) value = { 0 };
    GRUN_TRY(read_stored(bundle, stored, m->tensor.dtype, &part->shape, &value, err));
    grun_partition_copy(&m->wanted, &m->tensor, part, &value);
    return value.dtype == GRUN_STRING ? grun_arena_hold(&m->text, value.buffer, err) : GRUN_OK;
}

static grun_status assemble(grun_bundle *bundle, grun_string name, const entry *whole, mosaic *m,
                            grun_error *err)
{
    grun_partition part = grun_partition_all(&m->wanted.whole);
    if (!whole->n_slices)
        GRUN_TRY(add_part(bundle, m, name, &part, err));
    for (size_t i = 0; i < whole->n_slices; i++) {
        GRUN_TRY(grun_stop_check(bundle->stop, err));
        if (grun_partition_read(whole->slices[i], &m->wanted.whole, &part, err) != GRUN_OK)
            return blame_index(bundle, err);
        grun_string key;
        GRUN_TRY(grun_partition_key(&part, name, &bundle->arena, &key, err));
        GRUN_TRY(add_part(bundle, m, key, &part, err));
    }
    if (m->filled_count != grun_shape_count(&m->wanted.shape))
        return grun_invalid(err, "the slices in %s do not cover it", bundle->index.name);
    return grun_tensor_own_strings(&m->tensor, err);
}

static grun_status read_tensor(grun_bundle *bundle, grun_string name, grun_string slice,
                               grun_dtype dtype, grun_tensor *out, grun_error *err)
{
    entry *stored;
    grun_shape shape;
    GRUN_TRY(find(bundle, name, dtype, &stored, &shape, err));
    GRUN_TRY(grun_dtype_expect_elements(dtype, err));
    if (!slice.size && !stored->n_slices)
        return read_stored(bundle, stored, dtype, &shape, out, err);

    GRUN_SCOPED(mosaic) m = { grun_partition_all(&shape) };
    if (slice.size)
        GRUN_TRY(grun_partition_parse(slice, &m.wanted, err));
    if (!grun_shape_equal(&m.wanted.whole, &shape))
        return grun_invalid(err, "%s has it with shape %s, not %s", bundle->index.name,
                            grun_shape_text(&shape).text, grun_shape_text(&m.wanted.whole).text);
    GRUN_TRY(grun_tensor_init(&m.tensor, dtype, &m.wanted.shape, err));
    GRUN_TRY(assemble(bundle, name, stored, &m, err));
    *out = GRUN_MOVE(m.tensor);
    return GRUN_OK;
}

grun_status grun_bundle_read(grun_bundle *bundle, grun_string name, grun_string slice,
                             grun_dtype dtype, grun_tensor *out, grun_error *err)
{
    if (read_tensor(bundle, name, slice, dtype, out, err) != GRUN_OK)
        return grun_error_prefix(err, "key \"%.*s\"", QUOTED(name));
    return GRUN_OK;
}
