#include "analysis/top/aggregate.h"

#include <stdio.h>
#include <stdlib.h>

#include "analysis/report/slices.h"
#include "base/hash.h"
#include "base/text.h"

/* Deeper slices count as the one around them. */
#define MAX_DEPTH 250

/* A slice that has begun. One with a path of names has a frame for each. */
struct frame {
    int64_t start_ns, end_ns;
    uint32_t row;   /* 0 if it is not shown, and leaves its time to the frame around it */
    uint32_t shown; /* the row of the nearest frame that has one */
    uint32_t depth; /* how many frames have one, up to here */
    uint32_t path;  /* on the last frame of a slice: its whole name */
    int64_t covered_ns, covered_until_ns;
    int64_t own_bytes, own_flops;
    bool flops_are_partial;

    /* From what lies inside. */
    struct top_call inner;
    int64_t without_flops;
    uint32_t longest_row; /* by kernel: of the work that takes this frame's FLOPs */
    int64_t longest_ns;
};

struct sweep {
    const struct trace *trace;
    const struct top_request *request;
    struct top_table *table;
    struct top_findings *findings;
    ARRAY(struct frame) frames;
    struct buffer text;
    uint32_t rank, max_depth;
};

static struct frame *innermost(const struct sweep *sweep)
{
    return sweep->frames.count ? &sweep->frames.items[sweep->frames.count - 1] : NULL;
}

static uint32_t name_of(struct sweep *sweep, const char *text)
{
    return string_table_add_string(&sweep->table->names, text);
}

/* Operations that call each other describe the same work, so the larger figure stands. */
static flops_sum flops_of(const struct frame *frame)
{
    flops_sum own = (flops_sum)MAX(frame->own_flops, 0);

    return frame->flops_are_partial ? own + frame->inner.flops : MAX(own, frame->inner.flops);
}

static void cover(struct frame *outer, const struct frame *frame)
{
    int64_t from_ns = MAX(frame->start_ns, outer->covered_until_ns);

    top_add_up(&outer->covered_ns,
               frame->row ? MAX(frame->end_ns - from_ns, 0) : frame->covered_ns);
    if (frame->row)
        outer->covered_until_ns = MAX(outer->covered_until_ns, frame->end_ns);
    else
        top_add_up(&outer->inner.self_gpu_ns, frame->inner.self_gpu_ns);
}

static void count_call(struct sweep *sweep, const struct frame *frame, struct top_call call)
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

static void close_frame(struct sweep *sweep)
{
    const struct frame *frame = &sweep->frames.items[--sweep->frames.count];
    struct frame *outer = innermost(sweep);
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
        sweep->findings->flops += call.flops;
        sweep->findings->without_flops += without_flops;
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

static void close_all(struct sweep *sweep)
{
    while (sweep->frames.count)
        close_frame(sweep);
}

/* A name of 0 makes a frame that is not shown. */
static void open_frame(struct sweep *sweep, const struct piece *piece, uint32_t name,
                       uint32_t category)
{
    const struct frame *outer = innermost(sweep);
    struct frame frame = {piece->start_ns, piece->end_ns, .shown = outer ? outer->shown : 0,
                          .depth = outer ? outer->depth : 0,
                          .inner.is_only_gpu = piece->kind == PIECE_WORK && !sweep->request->gpu};

    if (name && frame.depth < sweep->max_depth &&
        (frame.row = top_table_row(sweep->table, frame.shown, name, category))) {
        frame.shown = frame.row;
        frame.depth++;
        sweep->table->rows.items[frame.row].open++;
    }
    sweep->table->failed |= !ARRAY_PUSH(sweep->frames, frame);
}

/* A copy, since adding its parts moves the names. */
static char *copy_of(struct sweep *sweep, uint32_t name)
{
    sweep->text.size = 0;
    buffer_add_string(&sweep->text, string_table_get(&sweep->table->names, name));
    buffer_string(&sweep->text);
    sweep->table->failed |= sweep->text.failed;
    return sweep->text.size && !sweep->text.failed ? sweep->text.data : NULL;
}

/* "a/b/c" is three scopes, unless it reads like prose. Inside the range "a/b" it is only "c". */
static void open_scopes(struct sweep *sweep, const struct piece *piece, uint32_t path)
{
    const struct frame *outer = innermost(sweep);
    const char *text = copy_of(sweep, path);

    if (!text || !text[strspn(text, "/")] || (!piece->path && strpbrk(text, " <("))) {
        open_frame(sweep, piece, path, piece->category);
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
        open_frame(sweep, piece, name, *text || piece->kind == PIECE_WORK ? 0 : piece->category);
    }
}

/* The recorded stack has its innermost line first. */
static void open_lines(struct sweep *sweep, const struct piece *piece)
{
    uint32_t category = name_of(sweep, category_name(CATEGORY_PYTHON_FUNCTION));
    char *text = copy_of(sweep, piece->path);

    for (char *last = NULL; text && last != text;) {
        last = strrchr(text, ';');
        last = last ? last : text;
        open_frame(sweep, piece, name_of(sweep, last + (*last == ';')), category);
        *last = '\0';
    }
}

static uint32_t device_name(struct sweep *sweep, const struct piece *piece)
{
    char text[64];

    snprintf(text, sizeof(text), piece->kind == PIECE_WORK ? "rank %u GPU %lld" : "rank %u CPU",
             sweep->rank, (long long)piece->device);
    return name_of(sweep, text);
}

static void take_slice(struct sweep *sweep, const struct piece *piece)
{
    enum top_by by = sweep->table->by;
    const struct frame *outer = innermost(sweep);
    bool is_outermost = !outer || !outer->depth;
    size_t before = sweep->frames.count;

    if (by == TOP_BY_SCOPE)
        open_scopes(sweep, piece, piece->path ? piece->path : piece->name);
    else if (by == TOP_BY_OP || piece->kind == PIECE_PYTHON)
        open_frame(sweep, piece, piece->name, piece->category);
    else if (by == TOP_BY_LINE && piece->path && is_outermost)
        open_lines(sweep, piece);
    else if (by == TOP_BY_DEVICE && is_outermost && !sweep->request->gpu)
        open_frame(sweep, piece, device_name(sweep, piece), 0);
    else
        open_frame(sweep, piece, 0, 0);
    if (sweep->frames.count == before)
        return;
    struct frame *frame = &sweep->frames.items[sweep->frames.count - 1];

    frame->path = piece->path ? piece->path : piece->name;
    frame->own_bytes = piece->bytes;
    frame->own_flops = piece->flops;
    frame->flops_are_partial = piece->flops_are_partial;
}

/* Work that lies in nothing still needs a row, or the GPU's time would not add up. */
static void open_home(struct sweep *sweep, const struct piece *piece)
{
    struct piece instant = *piece;

    instant.end_ns = instant.start_ns;
    if (sweep->table->by == TOP_BY_SCOPE && piece->path)
        open_scopes(sweep, &instant, piece->path);
    else
        open_frame(sweep, &instant,
                   name_of(sweep, piece->is_launched ? "(outside any)" : "(launch not recorded)"),
                   0);
}

/* The row that the work has for itself, or 0. */
static uint32_t row_of_work(struct sweep *sweep, const struct piece *piece)
{
    struct top_table *table = sweep->table;
    const struct frame *frame = innermost(sweep);

    if (table->by == TOP_BY_KERNEL)
        return top_table_row(table, 0, piece->name, piece->category);
    if (table->by == TOP_BY_DEVICE)
        return sweep->request->cpu ? 0 : top_table_row(table, 0, device_name(sweep, piece), 0);
    if (table->is_tree && sweep->request->gpu && frame && frame->depth < sweep->max_depth &&
        !piece->path)
        return top_table_row(table, frame->shown, piece->name, piece->category);
    return 0;
}

static void take_work(struct sweep *sweep, const struct piece *piece)
{
    bool stands_alone = sweep->table->by == TOP_BY_KERNEL || sweep->table->by == TOP_BY_DEVICE;
    struct top_call call = {piece->gpu_ns, piece->gpu_ns, .bytes = piece->bytes,
                            .flops = (flops_sum)piece->flops};
    size_t before = sweep->frames.count;

    if (!stands_alone && (!before || !sweep->frames.items[before - 1].shown))
        open_home(sweep, piece);
    struct frame *frame = innermost(sweep);
    uint32_t row = row_of_work(sweep, piece);

    call.gpu_ns = call.self_gpu_ns = stands_alone ? 0 : piece->gpu_ns;
    top_table_add(sweep->table, row, sweep->rank, &call);
    if (!frame) {
        sweep->findings->flops += call.flops;
        return;
    }
    top_add_up(&frame->inner.gpu_ns, piece->gpu_ns);
    top_add_up(&frame->inner.self_gpu_ns, row ? 0 : piece->gpu_ns);
    top_add_up(&frame->inner.bytes, piece->bytes);
    frame->inner.flops += call.flops;
    if (row && piece->gpu_ns >= frame->longest_ns) {
        frame->longest_row = row;
        frame->longest_ns = piece->gpu_ns;
    }
    while (sweep->frames.count > before)
        close_frame(sweep);
}

/* A slice that only overlaps another lies beside it. */
static void take_piece(struct sweep *sweep, const struct piece *piece, bool nests)
{
    for (const struct frame *frame; (frame = innermost(sweep));) {
        if (nests && piece->end_ns <= frame->end_ns &&
            (piece->start_ns < frame->end_ns || piece->start_ns == frame->start_ns))
            break;
        close_frame(sweep);
    }
    sweep->rank = sweep->trace->tracks.items[piece->track].rank;
    if (piece->kind == PIECE_WORK)
        take_work(sweep, piece);
    else if (sweep->frames.count < 4 * MAX_DEPTH)
        take_slice(sweep, piece);
}

/* By thread (32 bits), start (61), the longer first (61), kind (3), and then by content, since the
 * order of the events depends on the kind of input. */
static struct sort_key key_of(const struct sweep *sweep, const struct piece *piece)
{
    const uint64_t last_ns = EVENT_MAX_NS - 1;
    uint64_t start = MIN((uint64_t)piece->start_ns, last_ns);
    uint64_t shortness = last_ns - MIN((uint64_t)(piece->end_ns - piece->start_ns), last_ns);
    uint64_t content = hash_pair(hash_string(string_table_get(&sweep->table->names, piece->name)),
                                 (uint64_t)piece->flops ^ (uint64_t)piece->bytes);

    if (piece->path)
        content ^= hash_string(string_table_get(&sweep->table->names, piece->path));
    return (struct sort_key){
        {(uint64_t)slices_thread_of(sweep->trace, piece->track) << 32 | start >> 29,
         start << 35 | shortness >> 26,
         shortness << 38 | (uint64_t)piece->kind << 35 | content >> 29}};
}

/* Work goes straight to its row where it need not know what launched it. */
static int sort_pieces(struct sweep *sweep, struct spill_buffer *pieces, struct sorter *sorter,
                       struct error *err)
{
    enum top_by by = sweep->table->by;
    bool has_flops = false;
    struct piece piece;
    int rc = 0;

    for (int64_t at = 0; rc == 0 && at < spill_buffer_size(pieces); at += sizeof(piece)) {
        const void *kept = spill_buffer_get(pieces, at, sizeof(piece));

        if (!kept)
            break;
        memcpy(&piece, kept, sizeof(piece));
        /* Launched work is found last, after all slices. */
        has_flops |= piece.flops > 0;
        if (piece.kind == PIECE_WORK) {
            sweep->findings->launched += piece.is_launched;
            sweep->findings->not_launched += !piece.is_launched;
            if (!piece.is_launched ||
                (!has_flops && (by == TOP_BY_KERNEL || by == TOP_BY_DEVICE))) {
                take_piece(sweep, &piece, false);
                continue;
            }
        } else if ((by == TOP_BY_KERNEL && !piece.flops) ||
                   slices_repeat_gpu(sweep->trace, piece.track)) {
            continue;
        }
        rc = sorter_add(sorter, key_of(sweep, &piece), &piece, sizeof(piece), err);
    }
    return rc < 0 ? rc : spill_buffer_check(pieces, err);
}

int top_sweep(struct spill_buffer *pieces, struct sorter *sorter, const struct trace *trace,
              const struct top_request *request, struct top_table *table,
              struct top_findings *findings, struct error *err)
{
    struct sweep sweep = {trace, request, table, findings,
                          .max_depth = request->depth ? MIN(request->depth, MAX_DEPTH) : MAX_DEPTH};
    struct sorted_record record;
    uint64_t thread = 0;
    int rc = sort_pieces(&sweep, pieces, sorter, err);

    if (rc == 0)
        rc = sorter_rewind(sorter, err);
    while (rc >= 0 && (rc = sorter_next(sorter, &record, err)) > 0) {
        const struct piece *piece = record.data;

        take_piece(&sweep, piece,
                   thread == record.key.part[0] >> 32 &&
                       trace->tracks.items[piece->track].kind == TRACK_THREAD);
        thread = record.key.part[0] >> 32;
    }
    close_all(&sweep);
    free(sweep.frames.items);
    buffer_free(&sweep.text);
    return rc;
}
