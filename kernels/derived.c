/* A weak table: it holds no reference, and a buffer takes its entry out as it is freed. */
#include "kernels/derived.h"

#include <pthread.h>
#include <string.h>

#include "common/map.h"
#include "kernels/pool.h"

typedef struct entry {
    grun_buffer *buffer;
    size_t key_bytes;
    char key[];
} entry;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static grun_map entries;

grun_status grun_derived_key_add(grun_bytes *key, const grun_fact *source, grun_error *err)
{
    grun_tensor view = grun_fact_view(source);
    size_t size_bytes = grun_tensor_bytes(&view);
    bool by_place =
        source->buffer && (size_bytes > GRUN_ANONYMOUS_BYTES || source->dtype >= GRUN_STRING);
    int32_t head[] = { (int32_t)source->dtype, source->shape.rank, by_place };
    GRUN_TRY(grun_bytes_add(key, head, sizeof head, err));
    GRUN_TRY(grun_bytes_add(key, view.shape.dims, (size_t)view.shape.rank * sizeof(int64_t), err));
    if (!by_place)
        return grun_bytes_add(key, source->data, size_bytes, err);
    uint64_t place[] = { source->buffer->serial,
                         (uintptr_t)source->data - (uintptr_t)source->buffer->data };
    return grun_bytes_add(key, place, sizeof place, err);
}

/* Takes a reference, unless the last one is gone and the buffer is on its way out. */
static bool revive(grun_buffer *buffer)
{
    size_t refs = buffer->refs;
    while (refs && !atomic_compare_exchange_weak(&buffer->refs, &refs, refs + 1))
        continue;
    return refs != 0;
}

grun_buffer *grun_derived_find(const grun_bytes *key)
{
    pthread_mutex_lock(&lock);
    entry *found = grun_map_get(&entries, key->items, key->count);
    grun_buffer *buffer = found && revive(found->buffer) ? found->buffer : NULL;
    pthread_mutex_unlock(&lock);
    return buffer;
}

static void withdraw(grun_buffer *buffer, void *context)
{
    (void)buffer;
    entry *leaving = context;
    pthread_mutex_lock(&lock);
    if (grun_map_get(&entries, leaving->key, leaving->key_bytes) == leaving)
        grun_map_remove(&entries, leaving->key, leaving->key_bytes);
    if (!entries.count)
        grun_map_clear(&entries);
    pthread_mutex_unlock(&lock);
    grun_free(leaving);
}

void grun_derived_publish(const grun_bytes *key, grun_buffer *buffer)
{
    /* Named after its recipe, so that what is derived from it in turn is found again even if this
     * link of the chain has been freed and recomputed. Counted serials never reach the top bit. */
    buffer->serial = grun_hash(key->items, key->count) | (uint64_t)1 << 63;

    entry *added = grun_alloc(1, sizeof *added + key->count);
    if (!added)
        return;
    *added = (entry){ buffer, key->count };
    memcpy(added->key, key->items, key->count);

    grun_error ignored;
    pthread_mutex_lock(&lock);
    if (grun_map_put(&entries, added->key, added->key_bytes, added, &ignored) == GRUN_OK) {
        buffer->on_free = withdraw;
        buffer->context = GRUN_MOVE(added);
    }
    pthread_mutex_unlock(&lock);
    grun_free(added);
}

grun_status grun_prepare_packed(grun_prepare *op, int input, const grun_packing *packing,
                                const void **out, grun_error *err)
{
    GRUN_SCOPED(grun_bytes) key = { 0 };
    GRUN_TRY(grun_bytes_add(&key, &packing->pack, sizeof packing->pack, err));
    GRUN_TRY(grun_bytes_add(&key, packing->layout, packing->layout_bytes, err));
    GRUN_TRY(grun_derived_key_add(&key, &op->in[input], err));

    GRUN_AUTO(grun_buffer) packed = grun_derived_find(&key);
    if (!packed) {
        packed = grun_buffer_new(packing->packed_bytes);
        if (!packed)
            return grun_no_memory(err, "packed weights");
        bool was_alone = grun_pool_keep_out(false);
        packing->pack(packed->data, op->in[input].data, packing->layout);
        grun_pool_keep_out(was_alone);
        grun_derived_publish(&key, packed);
        op->packed |= GRUN_INPUT(input);
    }
    GRUN_TRY(grun_arena_hold(op->arena, packed, err));
    *out = packed->data;
    return GRUN_OK;
}

grun_status grun_prepare_weights(grun_prepare *op, int input, grun_packing packing,
                                 grun_weights *out, grun_error *err)
{
    *out = (grun_weights){ packing, input };
    if (grun_fact_known(&op->in[input]))
        return grun_prepare_packed(op, input, &packing, &out->kept, err);
    out->scratch_offset_bytes = GRUN_ROUND_UP(op->scratch_bytes, GRUN_ALIGNMENT);
    op->scratch_bytes = out->scratch_offset_bytes + packing.packed_bytes;
    return GRUN_OK;
}

const void *grun_weights_pack(const grun_weights *weights, const grun_args *args)
{
    if (weights->kept)
        return weights->kept;
    void *packed = (char *)args->scratch + weights->scratch_offset_bytes;
    weights->packing.pack(packed, args->in[weights->input], weights->packing.layout);
    return packed;
}
