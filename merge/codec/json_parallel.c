#include "merge/codec/json_parallel.h"

#include <stdlib.h>

#include "base/ordered_pool.h"

#define STRETCH_BYTES (32 << 10)

/* Using the values takes nearly as long as scanning them, so more would only wait. */
#define MAX_THREADS 4
#define MAX_STRETCHES 8

/* It has the objects that start within it, one after another. */
struct stretch {
    const char *from, *to;
    struct json_scan scan;
};

struct json_parallel {
    struct ordered_pool *pipeline;
    struct stretch stretches[MAX_STRETCHES];
    size_t added, taken;

    const char *start, *unassigned, *end; /* `start` is NULL while they are recalled */
    const struct stretch *current;        /* or NULL */
    size_t next_value;
};

/* The first brace from `at` on that follows a closing one and a comma, or else `to`. */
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

static void scout(void *context, size_t job)
{
    struct json_parallel *scouts = context;
    struct stretch *stretch = &scouts->stretches[job % MAX_STRETCHES];
    struct json_scan scan = stretch->scan;

    scan.values.count = 0;
    scan.end = scouts->end;
    for (const char *at = stretch->from;
         (at = guess_object(at, stretch->to, scouts->start)) < stretch->to;) {
        size_t before = scan.values.count;
        const char *end = json_scan_another_value(&scan, at);

        /* To be mended, it must be scanned to a greater depth. */
        if (!end || (scan.hidden_flags & JSON_MALFORMED))
            scan.values.count = before;
        at = end ? end : MAX(scan.fault_at, at + 1);
    }
    stretch->scan = scan;
}

struct json_parallel *json_parallel_create(int recorded_depth)
{
    int threads = MIN(ordered_pool_threads(), MAX_THREADS);
    struct json_parallel *scouts = threads > 1 ? calloc(1, sizeof(*scouts)) : NULL;

    if (!scouts || !(scouts->pipeline = ordered_pool_create(threads, scout, scouts))) {
        free(scouts);
        return NULL;
    }
    for (size_t i = 0; i < MAX_STRETCHES; i++)
        scouts->stretches[i].scan.recorded_depth = recorded_depth;
    return scouts;
}

void json_parallel_destroy(struct json_parallel *scouts)
{
    if (!scouts)
        return;
    ordered_pool_destroy(scouts->pipeline);
    for (size_t i = 0; i < MAX_STRETCHES; i++)
        free(scouts->stretches[i].scan.values.items);
    free(scouts);
}

void json_parallel_recall(struct json_parallel *scouts)
{
    if (!scouts)
        return;
    for (; scouts->taken < scouts->added; scouts->taken++)
        ordered_pool_take(scouts->pipeline);
    scouts->start = NULL;
    scouts->current = NULL;
}

static void take_next_stretch(struct json_parallel *scouts)
{
    while (scouts->added - scouts->taken < MAX_STRETCHES && scouts->unassigned < scouts->end) {
        struct stretch *stretch = &scouts->stretches[scouts->added++ % MAX_STRETCHES];

        stretch->from = scouts->unassigned;
        stretch->to = scouts->unassigned += MIN(scouts->end - stretch->from, STRETCH_BYTES);
        ordered_pool_add(scouts->pipeline);
    }
    ordered_pool_take(scouts->pipeline);
    scouts->current = &scouts->stretches[scouts->taken++ % MAX_STRETCHES];
    scouts->next_value = 0;
}

const struct json_value *json_parallel_find(struct json_parallel *scouts, const char *at,
                                            const char *end)
{
    if (at >= end)
        return NULL;
    if (!scouts->start) {
        scouts->start = scouts->unassigned = at;
        scouts->end = end;
    }
    while (!scouts->current || scouts->current->to <= at)
        take_next_stretch(scouts);

    const struct json_value *values = scouts->current->scan.values.items;
    size_t count = scouts->current->scan.values.count;

    while (scouts->next_value < count && values[scouts->next_value].text < at)
        scouts->next_value += values[scouts->next_value].span;
    return scouts->next_value < count && values[scouts->next_value].text == at
               ? &values[scouts->next_value]
               : NULL;
}
