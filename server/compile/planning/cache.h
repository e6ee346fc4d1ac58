/* A bounded cache of immutable things that are costly to make: programs and plans. The least
 * recently used go first, and the newest always stays. Thread-safe. */
#pragma once

#include <pthread.h>

#include "common/arena.h"
#include "common/budget.h"
#include "common/map.h"
#include "common/stop.h"
#include "common/vec.h"

/* A counted reference to a cached thing, which outlasts its eviction and the cache. */
typedef struct grun_cached grun_cached;

const void *grun_cached_object(const grun_cached *cached);
void grun_cached_unref(grun_cached *cached);
GRUN_DEFINE_AUTO(grun_cached, grun_cached_unref)

typedef struct grun_cache {
    pthread_mutex_t lock;
    pthread_cond_t made;
    grun_map entries;
    grun_cached *newest, *oldest;
    size_t size_bytes, most_entries;
    grun_payer payer;
} grun_cache;

/* Whoever is paying now pays for all that the cache will hold. */
void grun_cache_init(grun_cache *cache, size_t most_entries);
void grun_cache_clear(grun_cache *cache);

/* A new reference, or NULL. Never waits. */
grun_cached *grun_cache_find(grun_cache *cache, const grun_bytes *key);

/* Whether the thing was made for this key. */
bool grun_cached_has_key(const grun_cached *cached, const grun_bytes *key);

/* Evicts a thing, if it is still cached. */
void grun_cache_forget(grun_cache *cache, grun_cached *cached);

/* Evicts the things that are not in use from all caches, or from those of `*payer`, until there is
 * `enough`. Those not used lately go first. Returns whether any went. One thread at a time may call
 * it, holding no lock. */
bool grun_caches_shrink(const grun_payer *payer, bool (*enough)(void *context), void *context);

/* Makes a thing that `arena` owns. */
typedef grun_status (*grun_maker)(void *context, grun_arena *arena, const void **object,
                                  grun_error *err);

/* Makes and caches the thing, or waits for a thread that is making it already. */
GRUN_MUST_CHECK grun_status grun_cache_make(grun_cache *cache, const grun_bytes *key,
                                            grun_maker make, void *context, const grun_stop *stop,
                                            grun_cached **out, grun_error *err);
