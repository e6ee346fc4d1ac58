/* The cache of programs and plans. */
#include "server/compile/planning/cache.h"

#include <unistd.h>

#include "tests/unit/harness/test.h"

static atomic_int made, freed;

static void count_freed(void *unused)
{
    (void)unused;
    freed++;
}

/* Takes a while, and fails for a negative number. */
static grun_status make(void *number, grun_arena *arena, const void **object, grun_error *err)
{
    if (*(int *)number < 0)
        return grun_invalid(err, "negative");
    usleep(2000);
    made++;
    *object = grun_arena_copy(arena, number, sizeof(int));
    return grun_arena_defer(arena, count_freed, NULL, err);
}

static grun_status get(grun_cache *cache, int number, grun_cached **out, grun_error *err)
{
    grun_bytes key = { (char *)&number, sizeof number };
    *out = grun_cache_find(cache, &key);
    return *out ? GRUN_OK : grun_cache_make(cache, &key, make, &number, NULL, out, err);
}

static void use(grun_cache *cache, int number)
{
    GRUN_AUTO(grun_cached) cached = NULL;
    grun_error err;
    GRUN_EXPECT_OK(get(cache, number, &cached, &err), &err);
    GRUN_EXPECT(*(const int *)grun_cached_object(cached) == number, "the wrong object");
}

GRUN_TEST(the_least_recently_used_goes)
{
    GRUN_SCOPED(grun_cache) cache;
    grun_cache_init(&cache, 2);
    static const int numbers[] = { 1, 2, 1, 3, 1, 2 }, made_after[] = { 1, 2, 2, 3, 3, 4 };
    for (size_t i = 0; i < GRUN_COUNT(numbers); i++) {
        use(&cache, numbers[i]);
        ck_assert_int_eq(made, made_after[i]);
    }
    ck_assert_int_eq(freed, 2);
}

GRUN_TEST(a_reference_outlasts_the_cache)
{
    grun_cache cache;
    grun_cache_init(&cache, 1);
    grun_cached *cached;
    grun_error err;
    GRUN_EXPECT_OK(get(&cache, 7, &cached, &err), &err);
    grun_cache_clear(&cache);
    ck_assert_int_eq(freed, 0);
    grun_cached_unref(cached);
    ck_assert_int_eq(freed, 1);
}

GRUN_TEST(a_failure_is_not_cached)
{
    GRUN_SCOPED(grun_cache) cache;
    grun_cache_init(&cache, 2);
    grun_cached *cached;
    grun_error err;
    for (int i = 0; i < 2; i++)
        GRUN_EXPECT_ERROR(get(&cache, -1, &cached, &err), &err, GRUN_INVALID_ARGUMENT, "negative");
    ck_assert_uint_eq(cache.entries.count, 0);
}

static void *use_five(void *cache)
{
    use(cache, 5);
    return NULL;
}

GRUN_TEST(threads_that_miss_together_make_one)
{
    GRUN_SCOPED(grun_cache) cache;
    grun_cache_init(&cache, 2);
    pthread_t threads[8];
    for (size_t i = 0; i < GRUN_COUNT(threads); i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, use_five, &cache), 0);
    for (size_t i = 0; i < GRUN_COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    ck_assert_int_eq(made, 1);
}
