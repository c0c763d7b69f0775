#include "merge/codec/json_parallel.h"

#include <stdlib.h>

#include "base/ordered_pool.h"

#define CHUNK_BYTES (32 << 10)

/* The parser takes nearly as long to use the values as one thread does to scan them, so more
 * threads would only wait. */
#define MAX_THREADS 4
#define MAX_CHUNKS 8

/* One chunk of the text. Its scan has the objects that start in it, one after another. */
struct text_chunk {
    const char *from, *to;
    struct json_scan scan;
};

struct json_parallel {
    struct ordered_pool *pool;
    struct text_chunk chunks[MAX_CHUNKS];
    size_t added, taken;

    const char *start, *unassigned, *end; /* `start` is NULL after json_parallel_stop() */
    const struct text_chunk *current;     /* or NULL */
    size_t next_value;
};

/* Returns the first '{' from `at` on that follows "}," or is at `start`; or else `to`. */
static const char *guess_object(const char *at, const char *to, const char *start)
{
    for (; at < to && (at = memchr(at, '{', (size_t)(to - at))); at++) {
        const char *before = at, *wanted = ",}";

        for (;
             *wanted && before > start && (json_scan_is_space(before[-1]) || before[-1] == *wanted);
             before--)
            wanted += before[-1] == *wanted;
        if (!*wanted || at == start)
            return at;
    }
    return to;
}

static void scan_chunk(void *context, size_t job)
{
    struct json_parallel *parallel = context;
    struct text_chunk *chunk = &parallel->chunks[job % MAX_CHUNKS];
    struct json_scan scan = chunk->scan;

    scan.values.count = 0;
    scan.end = parallel->end;
    for (const char *at = chunk->from;
         (at = guess_object(at, chunk->to, parallel->start)) < chunk->to;) {
        size_t before = scan.values.count;
        const char *end = json_scan_another_value(&scan, at);

        /* Leave a malformed object to the parser, which scans it to a greater depth to repair
         * it. */
        if (!end || (scan.hidden_flags & JSON_MALFORMED))
            scan.values.count = before;
        at = end ? end : MAX(scan.fault_at, at + 1);
    }
    chunk->scan = scan;
}

struct json_parallel *json_parallel_create(int recorded_depth)
{
    int threads = MIN(ordered_pool_threads(), MAX_THREADS);
    struct json_parallel *parallel = threads > 1 ? calloc(1, sizeof(*parallel)) : NULL;

    if (!parallel || !(parallel->pool = ordered_pool_create(threads, scan_chunk, parallel))) {
        free(parallel);
        return NULL;
    }
    for (size_t i = 0; i < MAX_CHUNKS; i++)
        parallel->chunks[i].scan.recorded_depth = recorded_depth;
    return parallel;
}

void json_parallel_destroy(struct json_parallel *parallel)
{
    if (!parallel)
        return;
    ordered_pool_destroy(parallel->pool);
    for (size_t i = 0; i < MAX_CHUNKS; i++)
        free(parallel->chunks[i].scan.values.items);
    free(parallel);
}

void json_parallel_stop(struct json_parallel *parallel)
{
    if (!parallel)
        return;
    for (; parallel->taken < parallel->added; parallel->taken++)
        ordered_pool_take(parallel->pool);
    parallel->start = NULL;
    parallel->current = NULL;
}

static void take_next_chunk(struct json_parallel *parallel)
{
    while (parallel->added - parallel->taken < MAX_CHUNKS && parallel->unassigned < parallel->end) {
        struct text_chunk *chunk = &parallel->chunks[parallel->added++ % MAX_CHUNKS];

        chunk->from = parallel->unassigned;
        chunk->to = parallel->unassigned += MIN(parallel->end - chunk->from, CHUNK_BYTES);
        ordered_pool_add(parallel->pool);
    }
    ordered_pool_take(parallel->pool);
    parallel->current = &parallel->chunks[parallel->taken++ % MAX_CHUNKS];
    parallel->next_value = 0;
}

const struct json_value *json_parallel_find(struct json_parallel *parallel, const char *at,
                                            const char *end)
{
    if (at >= end)
        return NULL;
    if (!parallel->start) {
        parallel->start = parallel->unassigned = at;
        parallel->end = end;
    }
    while (!parallel->current || parallel->current->to <= at)
        take_next_chunk(parallel);

    const struct json_value *values = parallel->current->scan.values.items;
    size_t count = parallel->current->scan.values.count;

    while (parallel->next_value < count && values[parallel->next_value].text < at)
        parallel->next_value += values[parallel->next_value].span;
    return parallel->next_value < count && values[parallel->next_value].text == at
               ? &values[parallel->next_value]
               : NULL;
}
