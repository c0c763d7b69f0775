#include "merge/read/gpu/nccl_times.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/model/nccl_events.h"
#include "merge/read/gpu/correlate.h"

/* By how much a kernel can outlast its operations, or seem shorter on the GPU's coarse clock. */
#define KERNEL_LONGER_NS (50 * NS_PER_US)
#define KERNEL_SHORTER_NS (4 * NS_PER_US)
#define KERNEL_LONGER_DIVISOR 50

/* Where an unsettled run keeps what its proxy has told. */
#define NETWORK_START_NS FIELD_CALL_NS
#define NETWORK_END_NS FIELD_BUSY_NS
#define NETWORK_FLAGS FIELD_CALLS

/* Beside enum nccl_proxy_flag. */
#define PROXY_IS_OPEN 0x100

static bool has_channels(const struct event *run)
{
    return fields_has(&run->fields, FIELD_GPU_NS) || fields_has(&run->fields, FIELD_UNFINISHED);
}

static bool has_flag(const struct event *run, int flag)
{
    return correlate_field(run, NETWORK_FLAGS) & flag;
}

static bool has_begun_on_network(const struct event *run)
{
    return fields_has(&run->fields, NETWORK_START_NS);
}

static bool is_done_on_network(const struct event *run)
{
    return fields_has(&run->fields, NETWORK_END_NS) && !has_flag(run, PROXY_IS_OPEN);
}

static bool is_message(const struct event *run)
{
    return op_family(event_op(run)) == FAMILY_MESSAGE;
}

void nccl_run_note_open_proxy(const struct event *run, struct event *enqueue)
{
    bool has_begun = has_begun_on_network(run) || has_channels(run);

    if (has_flag(run, PROXY_IS_OPEN))
        fields_set(&enqueue->fields, FIELD_CALLS, has_begun ? PROXY_HAS_BEGUN : PROXY_ONLY_POSTED);
}

static void distrust(struct event *run)
{
    run->fields.present &= ~(FIELD_BIT(FIELD_GPU_START_NS) | FIELD_BIT(FIELD_GPU_NS));
    fields_set(&run->fields, FIELD_SLACK_NS, SLACK_UNKNOWN);
}

/* Widens the operation's run by one more time that it was at work. */
static void add_channels(struct event *run, const struct event *piece)
{
    bool first = !has_channels(run), finished = fields_has(&piece->fields, FIELD_GPU_NS);
    int64_t start_ns = CLAMP(correlate_field(piece, FIELD_GPU_START_NS), 0, 2 * EVENT_MAX_NS);
    int64_t took_ns = CLAMP(correlate_field(piece, FIELD_GPU_NS), 0, EVENT_MAX_NS / 2),
            end_ns = start_ns + took_ns;
    int64_t host_end_ns =
        piece->end_ns - CLAMP(correlate_field(piece, FIELD_SLACK_NS), 0, piece->end_ns);
    int64_t host_start_ns = finished ? MAX(host_end_ns - took_ns, 0) : piece->start_ns;

    /* When its counters have slipped, NCCL reports an earlier operation's times, or none. */
    if (finished &&
        (nccl_run_is_untimed(run) || !start_ns || (first && host_end_ns < run->start_ns))) {
        distrust(run);
        return;
    }
    run->start_ns = first ? host_start_ns : MIN(run->start_ns, host_start_ns);
    run->end_ns = first ? host_end_ns : MAX(run->end_ns, host_end_ns);
    if (!finished) {
        fields_set(&run->fields, FIELD_UNFINISHED, 1);
        return;
    }
    if (fields_has(&run->fields, FIELD_GPU_NS)) {
        end_ns = MAX(end_ns,
                     correlate_field(run, FIELD_GPU_START_NS) + correlate_field(run, FIELD_GPU_NS));
        start_ns = MIN(start_ns, correlate_field(run, FIELD_GPU_START_NS));
    }
    fields_set(&run->fields, FIELD_GPU_START_NS, start_ns);
    fields_set(&run->fields, FIELD_GPU_NS, MIN(end_ns - start_ns, EVENT_MAX_NS / 2));
}

static void add_network(struct event *run, const struct event *piece, bool is_moving)
{
    int64_t flags = correlate_field(piece, FIELD_TAG) & (PROXY_IS_OPEN - 1);
    int64_t start_ns = piece->start_ns;

    if (fields_has(&piece->fields, FIELD_UNFINISHED)) {
        flags |= PROXY_IS_OPEN;
    } else if (is_moving) {
        /* Its own start may have been moved into a capture. */
        start_ns = piece->end_ns - CLAMP(correlate_field(piece, FIELD_CALL_NS), 0, piece->end_ns);
    }
    fields_set(&run->fields, NETWORK_FLAGS, correlate_field(run, NETWORK_FLAGS) | flags);
    if (!is_moving)
        return;
    fields_set(&run->fields, NETWORK_START_NS,
               MIN(start_ns, fields_get(&run->fields, NETWORK_START_NS, start_ns)));
    fields_set(&run->fields, NETWORK_END_NS,
               MAX(piece->end_ns, correlate_field(run, NETWORK_END_NS)));
}

void nccl_run_add_piece(struct event *run, const struct event *piece, const char *name)
{
    bool is_moving = !strcmp(name, NCCL_MOVING);

    if (is_moving || !strcmp(name, NCCL_POSTED))
        add_network(run, piece, is_moving);
    else
        add_channels(run, piece);
}

struct nccl_extent nccl_times_extent(const struct nccl_times *runs)
{
    struct nccl_extent extent = {INT64_MAX, INT64_MAX, 0, false};
    int64_t gpu_end_ns = 0;

    for (const struct event *run = runs->all.items; run < ARRAY_END(runs->all); run++) {
        if (!fields_has(&run->fields, FIELD_GPU_NS))
            continue;
        extent.host_start_ns = MIN(extent.host_start_ns, run->start_ns);
        extent.gpu_start_ns = MIN(extent.gpu_start_ns, correlate_field(run, FIELD_GPU_START_NS));
        gpu_end_ns = MAX(gpu_end_ns, correlate_field(run, FIELD_GPU_START_NS) +
                                         correlate_field(run, FIELD_GPU_NS));
        extent.gpu_ns = gpu_end_ns - extent.gpu_start_ns;
        extent.known = true;
    }
    return extent;
}

bool nccl_extent_fits(struct nccl_extent extent, const struct event *kernel)
{
    int64_t longer_ns = kernel->end_ns - kernel->start_ns - extent.gpu_ns;
    int64_t margin_ns = extent.gpu_ns / KERNEL_LONGER_DIVISOR;

    return kernel->shape == SHAPE_SLICE && longer_ns >= -KERNEL_SHORTER_NS - margin_ns &&
           longer_ns <= KERNEL_LONGER_NS + margin_ns;
}

void nccl_times_distrust(struct nccl_times *runs)
{
    for (size_t i = 0; i < runs->all.count; i++)
        distrust(&runs->all.items[i]);
}

struct nccl_traffic nccl_times_traffic(const struct nccl_times *runs)
{
    struct nccl_traffic traffic = {INT64_MAX, INT64_MAX, 0, false};

    for (const struct event *run = runs->all.items; run < ARRAY_END(runs->all); run++) {
        if (has_flag(run, PROXY_IS_OPEN))
            return (struct nccl_traffic){0};
        traffic.told_ns = MIN(traffic.told_ns, run->start_ns);
        if (!has_begun_on_network(run))
            continue;
        traffic.start_ns = MIN(traffic.start_ns, correlate_field(run, NETWORK_START_NS));
        traffic.end_ns = MAX(traffic.end_ns, correlate_field(run, NETWORK_END_NS));
        traffic.known = true;
    }
    return traffic;
}

/* Whether its kernel writes a first step without waiting for another rank. */
static bool sends_at_once(const struct trace *trace, const struct event *run)
{
    const char *algorithm = trace_name(trace, (uint64_t)correlate_field(run, FIELD_ALGORITHM));
    return event_op(run) == OP_SEND || (op_holds_all(event_op(run)) && !strcmp(algorithm, "RING"));
}

/* What a launch's runs tell together. */
struct signs {
    int64_t start_ns;  /* the first sign of its kernel, or INT64_MAX */
    bool shows_start;  /* that sign came as the kernel began */
    bool is_under_way; /* a run has begun and not ended, */
    bool by_channel;   /* as its channel shows */
    bool awaits_gpu;   /* a proxy would have seen the kernel begin, */
    bool may_wait;     /* unless a run that shows nothing comes first and waits for a rank */
};

static void read_signs(struct signs *signs, const struct trace *trace, const struct event *run)
{
    bool is_open = fields_has(&run->fields, FIELD_UNFINISHED);
    bool is_to_itself = is_message(run) &&
                        correlate_field(run, FIELD_PEER) == correlate_field(run, FIELD_GROUP_RANK);
    bool shows = sends_at_once(trace, run) || event_op(run) == OP_RECV;

    if (has_channels(run))
        signs->start_ns = MIN(signs->start_ns, run->start_ns);
    if (has_begun_on_network(run))
        signs->start_ns = MIN(signs->start_ns, correlate_field(run, NETWORK_START_NS));
    /* A collective's last step on the network is its end only if that is a receive. */
    signs->shows_start |= sends_at_once(trace, run) && has_flag(run, PROXY_SENDS) &&
                          has_begun_on_network(run) &&
                          (is_message(run) || has_flag(run, PROXY_RECEIVES));
    signs->by_channel |= is_open;
    signs->is_under_way |= is_open || (has_begun_on_network(run) && has_flag(run, PROXY_IS_OPEN));
    signs->awaits_gpu |= shows && has_flag(run, PROXY_AWAITS_GPU);
    signs->may_wait |= !is_to_itself && !(shows && has_flag(run, PROXY_IS_OPEN));
}

static void leave_open(struct event *run, int64_t start_ns)
{
    if (!fields_has(&run->fields, FIELD_UNFINISHED)) {
        run->start_ns = start_ns;
        run->end_ns = MAX(start_ns, correlate_field(run, NETWORK_END_NS));
    }
    fields_set(&run->fields, FIELD_UNFINISHED, 1);
}

static void end_by_network(struct event *run, const struct signs *signs)
{
    int64_t end_ns = correlate_field(run, NETWORK_END_NS);

    run->fields.present &= ~(FIELD_BIT(FIELD_UNFINISHED) | FIELD_BIT(FIELD_SLACK_NS));
    if (signs->shows_start && (is_message(run) || has_flag(run, PROXY_RECEIVES))) {
        run->start_ns = signs->start_ns;
        run->end_ns = end_ns;
        return;
    }
    run->end_ns = MIN(run->end_ns, MAX(end_ns, run->start_ns));
    distrust(run);
    fields_set(&run->fields, FIELD_DONE_NS, MAX(end_ns - run->start_ns, 0));
}

/* False if the run shows no sign of its own, and is known not to have begun. */
static bool may_have_begun(const struct event *run, const struct signs *signs)
{
    bool is_timed = !nccl_run_is_untimed(run);

    if (signs->start_ns != INT64_MAX)
        return !(is_timed && signs->by_channel) && (is_message(run) || !signs->is_under_way);
    if (signs->awaits_gpu && !signs->may_wait)
        return false;
    /* NCCL reports no channels for the replays of symmetric kernels. */
    return !is_timed || (fields_has(&run->fields, FIELD_TAG) && !has_flag(run, PROXY_IS_OPEN));
}

/* For a run without a kernel or times from its channels. False if it is to be dropped. */
static bool place_by_signs(struct event *run, const struct signs *signs)
{
    bool is_open = fields_has(&run->fields, FIELD_UNFINISHED);

    /* The channels of a launch's messages all end together, and stale ones may never end. */
    if (is_done_on_network(run) && (!is_open || is_message(run) || nccl_run_is_untimed(run)))
        end_by_network(run, signs);
    else if (is_open || has_begun_on_network(run))
        leave_open(run, correlate_field(run, NETWORK_START_NS));
    else if (!may_have_begun(run, signs))
        return false;
    else if (is_message(run) && has_flag(run, PROXY_IS_OPEN) && signs->start_ns != INT64_MAX)
        leave_open(run, signs->start_ns);
    else
        distrust(run);
    return true;
}

/* CUPTI places a kernel better than the reports place its runs, so they move with it. */
static void place_run(struct event *run, const struct event *kernel, struct nccl_extent extent)
{
    const uint64_t inherited = FIELD_BIT(FIELD_CORRELATION) | FIELD_BIT(FIELD_DEVICE) |
                               FIELD_BIT(FIELD_STREAM) | FIELD_BIT(FIELD_GRAPH) |
                               FIELD_BIT(FIELD_GRAPH_NODE);

    if (fields_has(&run->fields, FIELD_GPU_NS) && !fields_has(&run->fields, FIELD_UNFINISHED)) {
        if (kernel)
            run->start_ns = kernel->start_ns +
                            MIN(correlate_field(run, FIELD_GPU_START_NS) - extent.gpu_start_ns,
                                EVENT_MAX_NS / 2);
        run->start_ns = MIN(run->start_ns, EVENT_MAX_NS / 2);
        run->end_ns = run->start_ns + correlate_field(run, FIELD_GPU_NS);
    } else if (kernel) {
        /* The kernel has ended, even if the last reports never came. */
        run->start_ns = kernel->start_ns;
        run->end_ns = kernel->end_ns;
        run->fields.present &= ~(FIELD_BIT(FIELD_UNFINISHED) | FIELD_BIT(FIELD_SLACK_NS));
    }
    FIELD_BITS_EACH (field, kernel ? kernel->fields.present & inherited : 0)
        fields_set(&run->fields, field, kernel->fields.value[field]);
    run->fields.present &=
        ~(FIELD_BIT(FIELD_GPU_START_NS) | FIELD_BIT(FIELD_GPU_NS) | FIELD_BIT(NETWORK_START_NS) |
          FIELD_BIT(NETWORK_END_NS) | FIELD_BIT(NETWORK_FLAGS));
}

static int compare_starts(const void *left, const void *right)
{
    const struct event *a = left, *b = right;

    return a->start_ns != b->start_ns
               ? COMPARE(a->start_ns, b->start_ns)
               : COMPARE(correlate_field(a, FIELD_OPERATION), correlate_field(b, FIELD_OPERATION));
}

/* NCCL stamps a batch of operations together, so any of them may have been done much earlier. */
static void mark_shared_times(struct nccl_times *runs)
{
    struct event *all = runs->all.items;
    int64_t until_ns = 0;

    ARRAY_SORT(runs->all, compare_starts);
    for (size_t i = 0; i < runs->all.count; i++) {
        bool shares = all[i].start_ns < until_ns ||
                      (i + 1 < runs->all.count && all[i + 1].start_ns < all[i].end_ns);

        if (shares && !nccl_run_is_untimed(&all[i]))
            fields_set(&all[i].fields, FIELD_SLACK_NS, all[i].end_ns - all[i].start_ns);
        until_ns = MAX(until_ns, all[i].end_ns);
    }
}

void nccl_times_settle(struct nccl_times *runs, const struct trace *trace,
                       const struct event *kernel)
{
    struct nccl_extent extent = nccl_times_extent(runs);
    struct signs signs = {.start_ns = INT64_MAX};
    size_t kept = 0;

    if (kernel && extent.known && !nccl_extent_fits(extent, kernel))
        nccl_times_distrust(runs);
    for (size_t i = 0; !kernel && i < runs->all.count; i++)
        read_signs(&signs, trace, &runs->all.items[i]);
    for (size_t i = 0; i < runs->all.count; i++) {
        struct event *run = &runs->all.items[i];
        bool is_timed =
            fields_has(&run->fields, FIELD_GPU_NS) && !fields_has(&run->fields, FIELD_UNFINISHED);

        if (!kernel && !is_timed && !place_by_signs(run, &signs))
            continue;
        place_run(run, kernel, extent);
        if (kept++ != i)
            runs->all.items[kept - 1] = *run;
    }
    runs->all.count = kept;
    mark_shared_times(runs);
}
