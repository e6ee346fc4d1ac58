/* An entry is in the table from when its making starts, and on two lists once it is made: its
 * cache's, in order of use, and the process's. A use only marks it there, to spare a global lock.
 */
#include "server/compile/planning/cache.h"

#include <string.h>
#include <sys/queue.h>

#define MOST_BYTES ((size_t)256 << 20)
#define STOP_POLL_NS 10000000

struct grun_cached {
    atomic_size_t refs;
    const void *object; /* NULL while it is being made */
    grun_arena arena;
    grun_cached *newer, *older;
    grun_cache *cache;
    TAILQ_ENTRY(grun_cached) peers; /* in `all` */
    atomic_bool used;               /* since it was last moved to the end of `all` */
    size_t key_bytes;
    char key[];
};

/* Locked after any cache. */
static struct {
    pthread_mutex_t lock;
    TAILQ_HEAD(, grun_cached) entries;
    size_t count;
} all = { PTHREAD_MUTEX_INITIALIZER, TAILQ_HEAD_INITIALIZER(all.entries) };

const void *grun_cached_object(const grun_cached *cached)
{
    return cached->object;
}

void grun_cached_unref(grun_cached *cached)
{
    if (!cached || --cached->refs)
        return;
    grun_arena_clear(&cached->arena);
    grun_free(cached);
}

void grun_cache_init(grun_cache *cache, size_t most_entries)
{
    *cache = (grun_cache){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .made = PTHREAD_COND_INITIALIZER,
        .most_entries = most_entries,
        .payer = grun_paying,
    };
}

static void unlist(grun_cache *cache, grun_cached *entry)
{
    *(entry->newer ? &entry->newer->older : &cache->newest) = entry->older;
    *(entry->older ? &entry->older->newer : &cache->oldest) = entry->newer;
    cache->size_bytes -= entry->arena.size_bytes + entry->key_bytes;
}

static void list_as_newest(grun_cache *cache, grun_cached *entry)
{
    entry->newer = NULL;
    entry->older = cache->newest;
    *(entry->older ? &entry->older->newer : &cache->oldest) = entry;
    cache->newest = entry;
    cache->size_bytes += entry->arena.size_bytes + entry->key_bytes;
}

static void evict(grun_cache *cache, grun_cached *entry)
{
    pthread_mutex_lock(&all.lock);
    TAILQ_REMOVE(&all.entries, entry, peers);
    all.count--;
    pthread_mutex_unlock(&all.lock);
    unlist(cache, entry);
    grun_map_remove(&cache->entries, entry->key, entry->key_bytes);
    grun_cached_unref(entry);
}

void grun_cache_clear(grun_cache *cache)
{
    pthread_mutex_lock(&cache->lock);
    while (cache->oldest)
        evict(cache, cache->oldest);
    grun_map_clear(&cache->entries);
    pthread_mutex_unlock(&cache->lock);
}

/* Moves `mark` past the next entry that can go, and returns that with its cache locked. An entry
 * that has been used goes to the end instead, while any `reprieves` are left. */
static grun_cached *next_to_go(grun_cached *mark, const grun_payer *payer, size_t *reprieves)
{
    for (grun_cached *entry; (entry = TAILQ_NEXT(mark, peers));) {
        bool eligible = entry->refs == 1 && (!payer || entry->cache->payer == *payer);
        TAILQ_REMOVE(&all.entries, entry, peers);
        if (eligible && *reprieves && atomic_exchange(&entry->used, false)) {
            --*reprieves;
            TAILQ_INSERT_TAIL(&all.entries, entry, peers);
            continue;
        }
        TAILQ_INSERT_BEFORE(mark, entry, peers);
        /* The thread that needs the room may be holding this lock. */
        if (eligible && pthread_mutex_trylock(&entry->cache->lock) == 0)
            return entry;
    }
    return NULL;
}

bool grun_caches_shrink(const grun_payer *payer, bool (*enough)(void *context), void *context)
{
    static grun_cached mark;
    pthread_mutex_lock(&all.lock);
    TAILQ_INSERT_HEAD(&all.entries, &mark, peers);
    size_t reprieves = all.count;
    pthread_mutex_unlock(&all.lock);

    bool shrank = false;
    for (; !enough(context); shrank = true) {
        pthread_mutex_lock(&all.lock);
        grun_cached *entry = next_to_go(&mark, payer, &reprieves);
        pthread_mutex_unlock(&all.lock);
        if (!entry)
            break;
        grun_cache *cache = entry->cache;
        evict(cache, entry);
        pthread_mutex_unlock(&cache->lock);
    }
    pthread_mutex_lock(&all.lock);
    TAILQ_REMOVE(&all.entries, &mark, peers);
    pthread_mutex_unlock(&all.lock);
    return shrank;
}

static grun_cached *use(grun_cache *cache, grun_cached *entry)
{
    unlist(cache, entry);
    list_as_newest(cache, entry);
    entry->refs++;
    atomic_store_explicit(&entry->used, true, memory_order_relaxed);
    return entry;
}

grun_cached *grun_cache_find(grun_cache *cache, const grun_bytes *key)
{
    pthread_mutex_lock(&cache->lock);
    grun_cached *entry = grun_map_get(&cache->entries, key->items, key->count);
    entry = entry && entry->object ? use(cache, entry) : NULL;
    pthread_mutex_unlock(&cache->lock);
    return entry;
}

bool grun_cached_has_key(const grun_cached *cached, const grun_bytes *key)
{
    return cached->key_bytes == key->count &&
           (!key->count || !memcmp(cached->key, key->items, key->count));
}

void grun_cache_forget(grun_cache *cache, grun_cached *cached)
{
    pthread_mutex_lock(&cache->lock);
    if (grun_map_get(&cache->entries, cached->key, cached->key_bytes) == cached)
        evict(cache, cached);
    pthread_mutex_unlock(&cache->lock);
}

static void wait_a_little(grun_cache *cache)
{
    struct timespec until;
    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_nsec += STOP_POLL_NS;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    pthread_cond_clockwait(&cache->made, &cache->lock, CLOCK_MONOTONIC, &until);
}

/* Gives a finished entry, or an empty one for the caller to fill. */
static grun_status claim(grun_cache *cache, const grun_bytes *key, const grun_stop *stop,
                         grun_cached **out, grun_error *err)
{
    for (grun_cached *found; (found = grun_map_get(&cache->entries, key->items, key->count));) {
        if (found->object) {
            *out = use(cache, found);
            return GRUN_OK;
        }
        GRUN_TRY(grun_stop_check(stop, err));
        wait_a_little(cache);
    }
    GRUN_AUTO(grun_cached) entry = grun_alloc(1, sizeof *entry + key->count);
    if (!entry)
        return grun_no_memory(err, "the plan cache");
    *entry = (grun_cached){ .refs = 1, .cache = cache, .key_bytes = key->count };
    if (key->count)
        memcpy(entry->key, key->items, key->count);
    GRUN_TRY(grun_map_put(&cache->entries, entry->key, entry->key_bytes, entry, err));
    *out = GRUN_MOVE(entry);
    return GRUN_OK;
}

/* Publishes the outcome of making an entry: an object, or NULL. */
static void settle(grun_cache *cache, grun_cached *entry, const void *object)
{
    pthread_mutex_lock(&cache->lock);
    if (object) {
        entry->object = object;
        entry->refs++;
        list_as_newest(cache, entry);
        pthread_mutex_lock(&all.lock);
        TAILQ_INSERT_TAIL(&all.entries, entry, peers);
        all.count++;
        pthread_mutex_unlock(&all.lock);
        while (cache->oldest != entry &&
               (cache->entries.count > cache->most_entries || cache->size_bytes > MOST_BYTES))
            evict(cache, cache->oldest);
    } else {
        grun_map_remove(&cache->entries, entry->key, entry->key_bytes);
    }
    pthread_cond_broadcast(&cache->made);
    pthread_mutex_unlock(&cache->lock);
}

grun_status grun_cache_make(grun_cache *cache, const grun_bytes *key, grun_maker make,
                            void *context, const grun_stop *stop, grun_cached **out,
                            grun_error *err)
{
    GRUN_AUTO(grun_cached) entry = NULL;
    pthread_mutex_lock(&cache->lock);
    grun_status status = claim(cache, key, stop, &entry, err);
    pthread_mutex_unlock(&cache->lock);
    GRUN_TRY(status);

    if (!entry->object) {
        const void *object = NULL;
        grun_payer caller = grun_pay_as(cache->payer);
        status = make(context, &entry->arena, &object, err);
        grun_pay_as(caller);
        settle(cache, entry, status == GRUN_OK ? object : NULL);
        GRUN_TRY(status);
    }
    *out = GRUN_MOVE(entry);
    return GRUN_OK;
}
