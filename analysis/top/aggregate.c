#include "analysis/top/aggregate.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "analysis/report/slices.h"
#include "base/hash.h"
#include "base/text.h"

/* Slices nested deeper than this count towards the one around them. */
#define MAX_DEPTH 250

/* An open slice. One whose name is a path, such as "a/b/c", has a frame for each part. */
struct top_frame {
    int64_t start_ns, end_ns;
    uint32_t row;   /* 0 if it is hidden, and its time goes to the frame around it */
    uint32_t shown; /* the row of the innermost frame that has one, up to this */
    uint32_t depth; /* how many frames have a row, up to this */
    uint32_t path;  /* on a slice's last frame: its whole name */
    int64_t covered_ns, covered_until_ns; /* the time in shown children, and where they end */
    int64_t own_bytes, own_flops;
    bool flops_are_partial;

    /* Summed from its children. */
    struct top_call inner;
    int64_t without_flops;
    uint32_t longest_row; /* by kernel: the longest GPU work inside, which gets its FLOPs */
    int64_t longest_ns;
};

struct top_sweep {
    const struct trace *trace;
    const struct top_request *request;
    struct top_table *table;
    struct top_totals *totals;
    ARRAY(struct top_frame) frames;
    struct buffer text;
    uint32_t rank, max_depth;
};

static struct top_frame *innermost(const struct top_sweep *sweep)
{
    return sweep->frames.count ? &sweep->frames.items[sweep->frames.count - 1] : NULL;
}

static uint32_t name_of(struct top_sweep *sweep, const char *text)
{
    return string_table_add_string(&sweep->table->names, text);
}

/* Nested operations, such as aten::linear and its aten::addmm, describe the same work, so the
 * larger figure counts and not the sum. */
static flops_sum flops_of(const struct top_frame *frame)
{
    flops_sum own = (flops_sum)MAX(frame->own_flops, 0);

    return frame->flops_are_partial ? own + frame->inner.flops : MAX(own, frame->inner.flops);
}

/* Takes a finished frame's time out of the self time of the frame around it. */
static void cover(struct top_frame *outer, const struct top_frame *frame)
{
    int64_t from_ns = MAX(frame->start_ns, outer->covered_until_ns);

    top_add_up(&outer->covered_ns,
               frame->row ? MAX(frame->end_ns - from_ns, 0) : frame->covered_ns);
    if (frame->row)
        outer->covered_until_ns = MAX(outer->covered_until_ns, frame->end_ns);
    else
        top_add_up(&outer->inner.self_gpu_ns, frame->inner.self_gpu_ns);
}

static void count_call(struct top_sweep *sweep, const struct top_frame *frame, struct top_call call)
{
    bool by_gpu_time = sweep->request->gpu;

    call.ns = by_gpu_time ? call.gpu_ns : frame->end_ns - frame->start_ns;
    call.self_ns = by_gpu_time ? call.self_gpu_ns : MAX(call.ns - frame->covered_ns, 0);
    if (sweep->table->by == TOP_BY_DEVICE)
        call = (struct top_call){.ns = call.ns, .self_ns = call.ns};
    sweep->table->rows.items[frame->row].open--;
    if (!by_gpu_time || call.ns)
        top_table_add(sweep->table, frame->row, sweep->rank, &call);
}

/* Pops the innermost frame, and adds its sums to its row and to the frame around it. */
static void close_frame(struct top_sweep *sweep)
{
    const struct top_frame *frame = &sweep->frames.items[--sweep->frames.count];
    struct top_frame *outer = innermost(sweep);
    struct top_call call = frame->inner;
    int64_t without_flops = frame->own_flops > 0 ? 0 : frame->without_flops;

    call.bytes = MAX(call.bytes, frame->own_bytes);
    call.flops = flops_of(frame);
    if (frame->own_flops == FLOPS_UNKNOWN && !call.flops)
        without_flops = MAX(without_flops, 1);
    if (frame->row)
        count_call(sweep, frame, call);
    if (frame->longest_row)
        sweep->table->rows.items[frame->longest_row].sums.flops += call.flops - frame->inner.flops;
    if (!outer) {
        sweep->totals->flops += call.flops;
        sweep->totals->without_flops += without_flops;
        return;
    }
    cover(outer, frame);
    top_add_up(&outer->inner.gpu_ns, call.gpu_ns);
    top_add_up(&outer->inner.bytes, call.bytes);
    outer->inner.flops += call.flops;
    outer->without_flops += without_flops;
    if (!call.flops && frame->longest_row && frame->longest_ns >= outer->longest_ns) {
        outer->longest_row = frame->longest_row;
        outer->longest_ns = frame->longest_ns;
    }
}

/* Pushes a frame. With a name of 0 it is hidden. */
static void open_frame(struct top_sweep *sweep, const struct top_item *item, uint32_t name,
                       uint32_t category)
{
    const struct top_frame *outer = innermost(sweep);
    struct top_frame frame = {item->start_ns, item->end_ns, .shown = outer ? outer->shown : 0,
                              .depth = outer ? outer->depth : 0,
                              .inner.is_only_gpu = item->kind == ITEM_WORK && !sweep->request->gpu};

    if (name && frame.depth < sweep->max_depth &&
        (frame.row = top_table_row(sweep->table, frame.shown, name, category))) {
        frame.shown = frame.row;
        frame.depth++;
        sweep->table->rows.items[frame.row].open++;
    }
    sweep->table->failed |= !ARRAY_PUSH(sweep->frames, frame);
}

/* Returns a scratch copy of a name, or NULL if it is empty. Adding its parts to the names would
 * move the original. */
static char *copy_of(struct top_sweep *sweep, uint32_t name)
{
    sweep->text.size = 0;
    buffer_add_string(&sweep->text, string_table_get(&sweep->table->names, name));
    buffer_string(&sweep->text);
    sweep->table->failed |= sweep->text.failed;
    return sweep->text.size && !sweep->text.failed ? sweep->text.data : NULL;
}

/* Opens a frame for each part of a path: "a/b/c" is three scopes, or only "c" inside the range
 * "a/b". A range's name with a space, "<" or "(" is not split. */
static void open_scopes(struct top_sweep *sweep, const struct top_item *item, uint32_t path)
{
    const struct top_frame *outer = innermost(sweep);
    const char *text = copy_of(sweep, path);

    if (!text || !text[strspn(text, "/")] || (!item->path && strpbrk(text, " <("))) {
        open_frame(sweep, item, path, item->category);
        return;
    }
    const char *rest = outer && outer->path
                           ? text_after(text, string_table_get(&sweep->table->names, outer->path))
                           : NULL;

    text = rest && *rest == '/' && rest[strspn(rest, "/")] ? rest : text;
    for (int parts = 0; *(text += strspn(text, "/")); parts++) {
        size_t size = parts < MAX_DEPTH ? strcspn(text, "/") : strlen(text);
        uint32_t name = string_table_add(&sweep->table->names, text, size);

        text += size;
        open_frame(sweep, item, name, *text || item->kind == ITEM_WORK ? 0 : item->category);
    }
}

/* Opens a frame for each line of a recorded call stack, which lists the innermost line first. */
static void open_lines(struct top_sweep *sweep, const struct top_item *item)
{
    uint32_t category = name_of(sweep, category_name(CATEGORY_PYTHON_FUNCTION));
    char *text = copy_of(sweep, item->path);

    for (char *last = NULL; text && last != text;) {
        last = strrchr(text, ';');
        last = last ? last : text;
        open_frame(sweep, item, name_of(sweep, last + (*last == ';')), category);
        *last = '\0';
    }
}

static uint32_t device_name(struct top_sweep *sweep, const struct top_item *item)
{
    char text[64];

    snprintf(text, sizeof(text), item->kind == ITEM_WORK ? "rank %u GPU %lld" : "rank %u CPU",
             sweep->rank, (long long)item->device);
    return name_of(sweep, text);
}

static void take_slice(struct top_sweep *sweep, const struct top_item *item)
{
    enum top_by by = sweep->table->by;
    const struct top_frame *outer = innermost(sweep);
    bool is_outermost = !outer || !outer->depth;
    size_t before = sweep->frames.count;

    if (by == TOP_BY_SCOPE)
        open_scopes(sweep, item, item->path ? item->path : item->name);
    else if (by == TOP_BY_OP || item->kind == ITEM_PYTHON)
        open_frame(sweep, item, item->name, item->category);
    else if (by == TOP_BY_LINE && item->path && is_outermost)
        open_lines(sweep, item);
    else if (by == TOP_BY_DEVICE && is_outermost && !sweep->request->gpu)
        open_frame(sweep, item, device_name(sweep, item), 0);
    else
        open_frame(sweep, item, 0, 0);
    if (sweep->frames.count == before)
        return;
    struct top_frame *frame = &sweep->frames.items[sweep->frames.count - 1];

    frame->path = item->path ? item->path : item->name;
    frame->own_bytes = item->bytes;
    frame->own_flops = item->flops;
    frame->flops_are_partial = item->flops_are_partial;
}

/* Opens a frame for GPU work that is inside no shown slice. Without a row for it, the GPU's time
 * would not add up. */
static void open_fallback(struct top_sweep *sweep, const struct top_item *item)
{
    struct top_item instant = *item;

    instant.end_ns = instant.start_ns;
    if (sweep->table->by == TOP_BY_SCOPE && item->path)
        open_scopes(sweep, &instant, item->path);
    else
        open_frame(sweep, &instant,
                   name_of(sweep, item->is_launched ? "(outside any)" : "(launch not recorded)"),
                   0);
}

/* Returns the work's own row, or 0 if it only counts towards the slices around it. */
static uint32_t row_of_work(struct top_sweep *sweep, const struct top_item *item)
{
    struct top_table *table = sweep->table;
    const struct top_frame *frame = innermost(sweep);

    if (table->by == TOP_BY_KERNEL)
        return top_table_row(table, 0, item->name, item->category);
    if (table->by == TOP_BY_DEVICE)
        return sweep->request->cpu ? 0 : top_table_row(table, 0, device_name(sweep, item), 0);
    if (table->is_tree && sweep->request->gpu && frame && frame->depth < sweep->max_depth &&
        !item->path)
        return top_table_row(table, frame->shown, item->name, item->category);
    return 0;
}

static void take_work(struct top_sweep *sweep, const struct top_item *item)
{
    bool stands_alone = sweep->table->by == TOP_BY_KERNEL || sweep->table->by == TOP_BY_DEVICE;
    struct top_call call = {item->gpu_ns, item->gpu_ns, .bytes = item->bytes,
                            .flops = (flops_sum)item->flops};
    size_t before = sweep->frames.count;

    if (!stands_alone && (!before || !sweep->frames.items[before - 1].shown))
        open_fallback(sweep, item);
    struct top_frame *frame = innermost(sweep);
    uint32_t row = row_of_work(sweep, item);

    call.gpu_ns = call.self_gpu_ns = stands_alone ? 0 : item->gpu_ns;
    top_table_add(sweep->table, row, sweep->rank, &call);
    if (!frame) {
        sweep->totals->flops += call.flops;
        return;
    }
    top_add_up(&frame->inner.gpu_ns, item->gpu_ns);
    top_add_up(&frame->inner.self_gpu_ns, row ? 0 : item->gpu_ns);
    top_add_up(&frame->inner.bytes, item->bytes);
    frame->inner.flops += call.flops;
    if (row && item->gpu_ns >= frame->longest_ns) {
        frame->longest_row = row;
        frame->longest_ns = item->gpu_ns;
    }
    while (sweep->frames.count > before)
        close_frame(sweep);
}

/* Closes the frames that do not contain the item, or all of them unless it `nests`, and then adds
 * it. A slice that only overlaps another is its sibling. */
static void take_item(struct top_sweep *sweep, const struct top_item *item, bool nests)
{
    for (const struct top_frame *frame; (frame = innermost(sweep));) {
        if (nests && item->end_ns <= frame->end_ns &&
            (item->start_ns < frame->end_ns || item->start_ns == frame->start_ns))
            break;
        close_frame(sweep);
    }
    sweep->rank = sweep->trace->tracks.items[item->track].rank;
    if (item->kind == ITEM_WORK)
        take_work(sweep, item);
    else if (sweep->frames.count < 4 * MAX_DEPTH)
        take_slice(sweep, item);
}

/* Sorts by thread (32 bits), start (61), longest first (61), kind (3), and then by content, since
 * the order of the events depends on the kind of input. */
static struct sort_key key_of(const struct top_sweep *sweep, const struct top_item *item)
{
    const uint64_t last_ns = EVENT_MAX_NS - 1;
    uint64_t start = MIN((uint64_t)item->start_ns, last_ns);
    uint64_t shortness = last_ns - MIN((uint64_t)(item->end_ns - item->start_ns), last_ns);
    uint64_t content = hash_pair(hash_string(string_table_get(&sweep->table->names, item->name)),
                                 (uint64_t)item->flops ^ (uint64_t)item->bytes);

    if (item->path)
        content ^= hash_string(string_table_get(&sweep->table->names, item->path));
    return (struct sort_key){
        {(uint64_t)slices_thread_of(sweep->trace, item->track) << 32 | start >> 29,
         start << 35 | shortness >> 26,
         shortness << 38 | (uint64_t)item->kind << 35 | content >> 29}};
}

/* Puts the items into the sorter. GPU work goes straight to its row if its launch is unknown or
 * does not matter. */
static int sort_items(struct top_sweep *sweep, struct spill_buffer *items, struct sorter *sorter,
                      struct error *err)
{
    enum top_by by = sweep->table->by;
    bool has_flops = false;
    struct top_item item;
    int rc = 0;

    for (int64_t at = 0; rc == 0 && at < spill_buffer_size(items); at += sizeof(item)) {
        const void *kept = spill_buffer_get(items, at, sizeof(item));

        if (!kept)
            break;
        memcpy(&item, kept, sizeof(item));
        /* Launched work comes after all slices, so this is final by then. */
        has_flops |= item.flops > 0;
        if (item.kind == ITEM_WORK) {
            sweep->totals->launched += item.is_launched;
            sweep->totals->not_launched += !item.is_launched;
            if (!item.is_launched || (!has_flops && (by == TOP_BY_KERNEL || by == TOP_BY_DEVICE))) {
                take_item(sweep, &item, false);
                continue;
            }
        } else if ((by == TOP_BY_KERNEL && !item.flops) ||
                   (item.kind == ITEM_SAMPLE && !sweep->table->uses_samples) ||
                   slices_repeat_gpu(sweep->trace, item.track)) {
            continue;
        }
        rc = sorter_add(sorter, key_of(sweep, &item), &item, sizeof(item), err);
    }
    return rc < 0 ? rc : spill_buffer_check(items, err);
}

int top_aggregate(struct spill_buffer *items, struct sorter *sorter, const struct trace *trace,
                  const struct top_request *request, struct top_table *table,
                  struct top_totals *totals, struct error *err)
{
    struct top_sweep sweep = {trace, request, table, totals,
                              .max_depth =
                                  request->depth ? MIN(request->depth, MAX_DEPTH) : MAX_DEPTH};
    struct sorted_record record;
    uint64_t thread = 0;

    assert(table->by != TOP_BY_AUTO);
    int rc = sort_items(&sweep, items, sorter, err);

    if (rc == 0)
        rc = sorter_rewind(sorter, err);
    while (rc >= 0 && (rc = sorter_next(sorter, &record, err)) > 0) {
        const struct top_item *item = record.data;

        take_item(&sweep, item,
                  thread == record.key.part[0] >> 32 &&
                      trace->tracks.items[item->track].kind == TRACK_THREAD);
        thread = record.key.part[0] >> 32;
    }
    while (sweep.frames.count)
        close_frame(&sweep);
    free(sweep.frames.items);
    buffer_free(&sweep.text);
    return rc;
}
