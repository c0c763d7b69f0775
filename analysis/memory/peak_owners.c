#include "analysis/memory/peak_owners.h"

#include <stdlib.h>

#include "analysis/report/slices.h"
#include "base/hash.h"
#include "base/text.h"

enum role {
    ROLE_SCOPE,
    ROLE_OP,
    ROLE_ALLOCATION,
};

/* A slice that may have allocated, or an allocation that is still held. */
struct moment {
    int64_t start_ns, end_ns;
    int64_t bytes;
    uint32_t track, name, device;
    enum role role;
    bool has_thread;
};

struct peak_owners {
    const struct trace *trace;
    struct string_table names;
    struct sorter *allocations, *moments;
    uint64_t added;
    ARRAY(struct moment) open;
    struct map tallies;
    ARRAY(struct peak_owner) rows;
};

struct peak_owners *peak_owners_create(const struct trace *trace, const struct sort_budget *budget,
                                       int percent)
{
    struct peak_owners *holders = calloc(1, sizeof(*holders));

    if (holders && (holders->allocations = sorter_create(budget, percent / 2)) &&
        (holders->moments = sorter_create(budget, percent - percent / 2))) {
        holders->trace = trace;
        return holders;
    }
    peak_owners_destroy(holders);
    return NULL;
}

void peak_owners_destroy(struct peak_owners *holders)
{
    if (!holders)
        return;
    string_table_free(&holders->names);
    sorter_destroy(holders->allocations);
    sorter_destroy(holders->moments);
    free(holders->open.items);
    MAP_EACH (slot, &holders->tallies)
        free(slot->pointer);
    map_free(&holders->tallies);
    free(holders->rows.items);
    free(holders);
}

static int add_moment(struct peak_owners *holders, const struct moment *moment, struct error *err)
{
    struct sort_key key = {{holders->trace->tracks.items[moment->track].rank,
                            (uint64_t)moment->start_ns, moment->role}};
    return sorter_add(holders->moments, key, moment, sizeof(*moment), err);
}

int peak_owners_add_event(struct peak_owners *holders, const struct event *event, struct error *err)
{
    const char *name = trace_name(holders->trace, event->name);
    bool is_module = event->category == CATEGORY_PYTHON_FUNCTION && text_after(name, "nn.Module: ");
    bool is_range = event->category == CATEGORY_USER_ANNOTATION;

    if (!slices_is_on_host(holders->trace, event) ||
        !(is_module || is_range || event->category == CATEGORY_CPU_OP))
        return 0;
    /* With emit_nvtx() operations are ranges. */
    struct moment moment = {
        event->start_ns, event->end_ns, .track = event->track,
        .name = slices_label(holders->trace, event, &holders->names),
        .role = (is_module || is_range) && !text_after(name, "aten::") ? ROLE_SCOPE : ROLE_OP};

    return add_moment(holders, &moment, err);
}

int peak_owners_add_allocation(struct peak_owners *holders,
                               const struct memory_allocation *allocation, struct error *err)
{
    struct sort_key key = {
        {allocation->device,
         hash_pair((uint64_t)allocation->address, (uint64_t)llabs(allocation->bytes)),
         ~holders->added++}};

    return sorter_add(holders->allocations, key, allocation, sizeof(*allocation), err);
}

/* Backwards in time, each free cancels the next allocation of its address and size. */
static int find_held(struct peak_owners *holders, struct error *err)
{
    struct sorted_record record;
    struct sort_key last = {{0}};
    int64_t frees = 0;
    int rc = sorter_rewind(holders->allocations, err);

    while (rc >= 0 && (rc = sorter_next(holders->allocations, &record, err)) > 0) {
        const struct memory_allocation *allocation = record.data;

        if (last.part[0] != record.key.part[0] || last.part[1] != record.key.part[1])
            frees = 0;
        last = record.key;
        if (allocation->bytes < 0)
            frees++;
        else if (frees)
            frees--;
        else
            rc =
                add_moment(holders,
                           &(struct moment){allocation->at_ns, allocation->at_ns, allocation->bytes,
                                            allocation->track, 0, allocation->device,
                                            ROLE_ALLOCATION, allocation->has_thread},
                           err);
    }
    return rc;
}

static bool is_aten(const struct peak_owners *holders, const struct moment *slice)
{
    return text_after(string_table_get(&holders->names, slice->name), "aten::");
}

/* The innermost slice tells most, but for PyTorch's operations, where that is only aten::empty. */
static bool tells_more(const struct peak_owners *holders, const struct moment *slice,
                       const struct moment *best)
{
    if (!best || is_aten(holders, slice) != is_aten(holders, best))
        return !best || is_aten(holders, slice);
    int inner = slice->start_ns != best->start_ns ? COMPARE(slice->start_ns, best->start_ns)
                                                  : COMPARE(best->end_ns, slice->end_ns);
    if (inner)
        return (inner > 0) != is_aten(holders, slice);
    return strcmp(string_table_get(&holders->names, slice->name),
                  string_table_get(&holders->names, best->name)) < 0;
}

static bool tally(struct peak_owners *holders, const struct moment *allocation)
{
    uint32_t thread = slices_thread_of(holders->trace, allocation->track);
    const struct moment *best[ROLE_ALLOCATION] = {0};

    for (size_t i = 0; i < holders->open.count; i++) {
        const struct moment *slice = &holders->open.items[i];

        if (slice->end_ns >= allocation->start_ns &&
            (!allocation->has_thread || slice->track == thread) &&
            tells_more(holders, slice, best[slice->role]))
            best[slice->role] = slice;
    }
    uint32_t scope = best[ROLE_SCOPE] ? best[ROLE_SCOPE]->name : 0;
    uint32_t op = best[ROLE_OP] ? best[ROLE_OP]->name : 0;
    struct peak_owner *row = map_find_or_add(
        &holders->tallies, hash_pair((uint64_t)scope << 32 | op, allocation->device), sizeof(*row));

    if (row)
        *row = (struct peak_owner){allocation->device, string_table_get(&holders->names, scope),
                                   string_table_get(&holders->names, op), row->allocations + 1,
                                   MIN(row->bytes + allocation->bytes, EVENT_MAX_NS)};
    return row;
}

/* Slices that have ended are dropped only when there is no room, which keeps this cheap. */
static bool open_slice(struct peak_owners *holders, struct moment slice)
{
    size_t kept = 0;

    if (holders->open.count == holders->open.capacity) {
        for (size_t i = 0; i < holders->open.count; i++) {
            if (holders->open.items[i].end_ns >= slice.start_ns)
                holders->open.items[kept++] = holders->open.items[i];
        }
        holders->open.count = kept;
    }
    slice.track = slices_thread_of(holders->trace, slice.track);
    return ARRAY_RESERVE(holders->open, kept) && ARRAY_PUSH(holders->open, slice);
}

static int find_makers(struct peak_owners *holders, struct error *err)
{
    struct sorted_record record;
    uint64_t rank = 0;
    int rc = sorter_rewind(holders->moments, err);

    while (rc >= 0 && (rc = sorter_next(holders->moments, &record, err)) > 0) {
        const struct moment *moment = record.data;

        if (rank != record.key.part[0])
            holders->open.count = 0;
        rank = record.key.part[0];
        if (!(moment->role == ROLE_ALLOCATION ? tally(holders, moment)
                                              : open_slice(holders, *moment)))
            rc = error_no_memory(err);
    }
    return rc;
}

static int compare_rows(const void *left, const void *right)
{
    const struct peak_owner *a = left, *b = right;

    if (a->device != b->device)
        return COMPARE(a->device, b->device);
    if (a->bytes != b->bytes)
        return COMPARE(b->bytes, a->bytes);
    return a->scope != b->scope ? strcmp(a->scope, b->scope) : strcmp(a->op, b->op);
}

int peak_owners_run(struct peak_owners *holders, const struct peak_owner **rows, size_t *count,
                    struct error *err)
{
    int rc = holders->names.text.failed ? error_no_memory(err) : find_held(holders, err);

    if (rc == 0 && holders->added)
        rc = find_makers(holders, err);
    MAP_EACH (slot, &holders->tallies) {
        if (rc == 0 && !ARRAY_PUSH(holders->rows, *(struct peak_owner *)slot->pointer))
            rc = error_no_memory(err);
    }
    ARRAY_SORT(holders->rows, compare_rows);
    *rows = holders->rows.items;
    *count = holders->rows.count;
    return rc;
}
