#include "analysis/memory/peak_owners.h"

#include <stdlib.h>

#include "analysis/report/slices.h"
#include "base/hash.h"
#include "base/text.h"

enum owner_role {
    ROLE_SCOPE,
    ROLE_OP,
    ROLE_ALLOCATION,
};

/* A CPU slice during which memory may have been allocated, or an allocation that is live at the
 * peak. */
struct owner_item {
    int64_t start_ns, end_ns;
    int64_t bytes;
    uint32_t track, name, device;
    enum owner_role role;
    bool has_thread;
};

struct peak_owners {
    const struct trace *trace;
    struct string_table names;
    struct sorter *allocations, *items;
    uint64_t added;
    ARRAY(struct owner_item) open;
    struct map tallies;
    ARRAY(struct peak_owner) rows;
};

struct peak_owners *peak_owners_create(const struct trace *trace, const struct sort_budget *budget,
                                       int percent)
{
    struct peak_owners *owners = calloc(1, sizeof(*owners));

    if (owners && (owners->allocations = sorter_create(budget, percent / 2)) &&
        (owners->items = sorter_create(budget, percent - percent / 2))) {
        owners->trace = trace;
        return owners;
    }
    peak_owners_destroy(owners);
    return NULL;
}

void peak_owners_destroy(struct peak_owners *owners)
{
    if (!owners)
        return;
    string_table_free(&owners->names);
    sorter_destroy(owners->allocations);
    sorter_destroy(owners->items);
    free(owners->open.items);
    map_free_with_values(&owners->tallies);
    free(owners->rows.items);
    free(owners);
}

static int add_item(struct peak_owners *owners, const struct owner_item *item, struct error *err)
{
    struct sort_key key = {
        {owners->trace->tracks.items[item->track].rank, (uint64_t)item->start_ns, item->role}};
    return sorter_add(owners->items, key, item, sizeof(*item), err);
}

int peak_owners_add_event(struct peak_owners *owners, const struct event *event, struct error *err)
{
    const char *name = trace_name(owners->trace, event->name);
    bool is_module = event->category == CATEGORY_PYTHON_FUNCTION && text_after(name, "nn.Module: ");
    bool is_range = event->category == CATEGORY_USER_ANNOTATION;

    if (!slices_is_on_host(owners->trace, event) ||
        !(is_module || is_range || event->category == CATEGORY_CPU_OP))
        return 0;
    /* With PyTorch's emit_nvtx(), operations are ranges too. */
    struct owner_item item = {
        event->start_ns, event->end_ns, .track = event->track,
        .name = slices_label(owners->trace, event, &owners->names),
        .role = (is_module || is_range) && !text_after(name, "aten::") ? ROLE_SCOPE : ROLE_OP};

    return add_item(owners, &item, err);
}

int peak_owners_add_allocation(struct peak_owners *owners,
                               const struct memory_allocation *allocation, struct error *err)
{
    struct sort_key key = {
        {allocation->device,
         hash_pair((uint64_t)allocation->address, (uint64_t)llabs(allocation->bytes)),
         ~owners->added++}};

    return sorter_add(owners->allocations, key, allocation, sizeof(*allocation), err);
}

/* Finds the live allocations. Going backwards in time, each free cancels the next allocation with
 * its address and size. */
static int find_held(struct peak_owners *owners, struct error *err)
{
    struct sorted_record record;
    struct sort_key last = {{0}};
    int64_t frees = 0;
    int rc = sorter_rewind(owners->allocations, err);

    while (rc >= 0 && (rc = sorter_next(owners->allocations, &record, err)) > 0) {
        const struct memory_allocation *allocation = record.data;
        struct owner_item live = {allocation->at_ns,
                                  allocation->at_ns,
                                  allocation->bytes,
                                  allocation->track,
                                  .device = allocation->device,
                                  ROLE_ALLOCATION,
                                  allocation->has_thread};

        if (last.part[0] != record.key.part[0] || last.part[1] != record.key.part[1])
            frees = 0;
        last = record.key;
        if (allocation->bytes < 0)
            frees++;
        else if (frees)
            frees--;
        else
            rc = add_item(owners, &live, err);
    }
    return rc;
}

static bool is_aten(const struct peak_owners *owners, const struct owner_item *slice)
{
    return text_after(string_table_get(&owners->names, slice->name), "aten::");
}

/* Whether `slice` describes an allocation better than `best`, which may be NULL. PyTorch's
 * operations beat other slices, and among them the outermost wins, since the innermost is just
 * aten::empty. Among other slices the innermost wins. */
static bool is_better_owner(const struct peak_owners *owners, const struct owner_item *slice,
                            const struct owner_item *best)
{
    if (!best || is_aten(owners, slice) != is_aten(owners, best))
        return !best || is_aten(owners, slice);
    int inner = slice->start_ns != best->start_ns ? COMPARE(slice->start_ns, best->start_ns)
                                                  : COMPARE(best->end_ns, slice->end_ns);
    if (inner)
        return (inner > 0) != is_aten(owners, slice);
    return strcmp(string_table_get(&owners->names, slice->name),
                  string_table_get(&owners->names, best->name)) < 0;
}

/* Adds a live allocation to the row of the best open scope and operation. Returns false when out of
 * memory. */
static bool tally(struct peak_owners *owners, const struct owner_item *allocation)
{
    uint32_t thread = slices_thread_of(owners->trace, allocation->track);
    const struct owner_item *best[ROLE_ALLOCATION] = {0};

    for (size_t i = 0; i < owners->open.count; i++) {
        const struct owner_item *slice = &owners->open.items[i];

        if (slice->end_ns >= allocation->start_ns &&
            (!allocation->has_thread || slice->track == thread) &&
            is_better_owner(owners, slice, best[slice->role]))
            best[slice->role] = slice;
    }
    uint32_t scope = best[ROLE_SCOPE] ? best[ROLE_SCOPE]->name : 0;
    uint32_t op = best[ROLE_OP] ? best[ROLE_OP]->name : 0;
    struct peak_owner *row = map_find_or_add(
        &owners->tallies, hash_pair((uint64_t)scope << 32 | op, allocation->device), sizeof(*row));

    if (row)
        *row = (struct peak_owner){allocation->device, string_table_get(&owners->names, scope),
                                   string_table_get(&owners->names, op), row->allocations + 1,
                                   MIN(row->bytes + allocation->bytes, EVENT_MAX_NS)};
    return row;
}

/* Adds an open slice. Those that have ended are removed only when the array is full, which keeps
 * this cheap. */
static bool open_slice(struct peak_owners *owners, struct owner_item slice)
{
    size_t kept = 0;

    if (owners->open.count == owners->open.capacity) {
        for (size_t i = 0; i < owners->open.count; i++) {
            if (owners->open.items[i].end_ns >= slice.start_ns)
                owners->open.items[kept++] = owners->open.items[i];
        }
        owners->open.count = kept;
    }
    slice.track = slices_thread_of(owners->trace, slice.track);
    return ARRAY_RESERVE(owners->open, kept) && ARRAY_PUSH(owners->open, slice);
}

static int find_owners(struct peak_owners *owners, struct error *err)
{
    struct sorted_record record;
    uint64_t rank = 0;
    int rc = sorter_rewind(owners->items, err);

    while (rc >= 0 && (rc = sorter_next(owners->items, &record, err)) > 0) {
        const struct owner_item *item = record.data;

        if (rank != record.key.part[0])
            owners->open.count = 0;
        rank = record.key.part[0];
        if (!(item->role == ROLE_ALLOCATION ? tally(owners, item) : open_slice(owners, *item)))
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

int peak_owners_run(struct peak_owners *owners, const struct peak_owner **rows, size_t *count,
                    struct error *err)
{
    int rc = owners->names.text.failed ? error_no_memory(err) : find_held(owners, err);

    if (rc == 0 && owners->added)
        rc = find_owners(owners, err);
    MAP_EACH (slot, &owners->tallies) {
        if (rc == 0 && !ARRAY_PUSH(owners->rows, *(struct peak_owner *)slot->pointer))
            rc = error_no_memory(err);
    }
    ARRAY_SORT(owners->rows, compare_rows);
    *rows = owners->rows.items;
    *count = owners->rows.count;
    return rc;
}
