#include "merge/read/gpu/nccl_times.h"

#include "base/clock.h"
#include "base/model/nccl_events.h"
#include "merge/read/gpu/correlate.h"

/* How much longer than its operations a kernel can be, and how much shorter it can seem on the
 * GPU's coarse clock. A fiftieth of their duration is allowed on top. */
#define KERNEL_LONGER_NS (50 * NS_PER_US)
#define KERNEL_SHORTER_NS (4 * NS_PER_US)
#define KERNEL_LONGER_DIVISOR 50

/* The fields in which an unsettled run keeps what its proxy has reported. */
#define NETWORK_START_NS FIELD_CALL_NS
#define NETWORK_END_NS FIELD_BUSY_NS
#define NETWORK_FLAGS FIELD_CALLS

/* A further bit beside those of enum nccl_proxy_flag: a proxy operation has not ended. */
#define PROXY_IS_OPEN 0x100

static bool has_channels(const struct event *run)
{
    return has_field(run, FIELD_GPU_NS) || has_field(run, FIELD_UNFINISHED);
}

static bool has_flag(const struct event *run, int flag)
{
    return field_or_0(run, NETWORK_FLAGS) & flag;
}

static bool has_begun_on_network(const struct event *run)
{
    return has_field(run, NETWORK_START_NS);
}

static bool is_done_on_network(const struct event *run)
{
    return has_field(run, NETWORK_END_NS) && !has_flag(run, PROXY_IS_OPEN);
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

/* Widens the run to include one more interval in which its channels were working. */
static void add_channels(struct event *run, const struct event *piece)
{
    bool first = !has_channels(run), finished = has_field(piece, FIELD_GPU_NS);
    int64_t start_ns = CLAMP(field_or_0(piece, FIELD_GPU_START_NS), 0, 2 * EVENT_MAX_NS);
    int64_t took_ns = CLAMP(field_or_0(piece, FIELD_GPU_NS), 0, EVENT_MAX_NS / 2),
            end_ns = start_ns + took_ns;
    int64_t host_end_ns =
        piece->end_ns - CLAMP(field_or_0(piece, FIELD_SLACK_NS), 0, piece->end_ns);
    int64_t host_start_ns = finished ? MAX(host_end_ns - took_ns, 0) : piece->start_ns;

    /* If its counters have slipped, NCCL reports the times of an earlier operation, or none. */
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
    if (has_field(run, FIELD_GPU_NS)) {
        end_ns = MAX(end_ns, field_or_0(run, FIELD_GPU_START_NS) + field_or_0(run, FIELD_GPU_NS));
        start_ns = MIN(start_ns, field_or_0(run, FIELD_GPU_START_NS));
    }
    fields_set(&run->fields, FIELD_GPU_START_NS, start_ns);
    fields_set(&run->fields, FIELD_GPU_NS, MIN(end_ns - start_ns, EVENT_MAX_NS / 2));
}

static void add_network(struct event *run, const struct event *piece, bool is_moving)
{
    int64_t flags = field_or_0(piece, FIELD_TAG) & (PROXY_IS_OPEN - 1);
    int64_t start_ns = piece->start_ns;

    if (has_field(piece, FIELD_UNFINISHED)) {
        flags |= PROXY_IS_OPEN;
    } else if (is_moving) {
        /* The piece's own start may have been clipped to a capture window. */
        start_ns = piece->end_ns - CLAMP(field_or_0(piece, FIELD_CALL_NS), 0, piece->end_ns);
    }
    fields_set(&run->fields, NETWORK_FLAGS, field_or_0(run, NETWORK_FLAGS) | flags);
    if (!is_moving)
        return;
    fields_set(&run->fields, NETWORK_START_NS,
               MIN(start_ns, fields_get(&run->fields, NETWORK_START_NS, start_ns)));
    fields_set(&run->fields, NETWORK_END_NS, MAX(piece->end_ns, field_or_0(run, NETWORK_END_NS)));
}

void nccl_run_add_piece(struct event *run, const struct event *piece, const char *name)
{
    bool is_moving = !strcmp(name, NCCL_MOVING);

    if (is_moving || !strcmp(name, NCCL_POSTED))
        add_network(run, piece, is_moving);
    else
        add_channels(run, piece);
}

struct nccl_extent nccl_times_extent(const nccl_runs *runs)
{
    struct nccl_extent extent = {INT64_MAX, INT64_MAX, 0, false};
    int64_t gpu_end_ns = 0;

    for (const struct event *run = runs->items; run < ARRAY_END(*runs); run++) {
        if (!has_field(run, FIELD_GPU_NS))
            continue;
        extent.host_start_ns = MIN(extent.host_start_ns, run->start_ns);
        extent.gpu_start_ns = MIN(extent.gpu_start_ns, field_or_0(run, FIELD_GPU_START_NS));
        gpu_end_ns =
            MAX(gpu_end_ns, field_or_0(run, FIELD_GPU_START_NS) + field_or_0(run, FIELD_GPU_NS));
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

void nccl_times_distrust(nccl_runs *runs)
{
    for (size_t i = 0; i < runs->count; i++)
        distrust(&runs->items[i]);
}

struct nccl_traffic nccl_times_traffic(const nccl_runs *runs)
{
    struct nccl_traffic traffic = {INT64_MAX, INT64_MAX, 0, false};

    for (const struct event *run = runs->items; run < ARRAY_END(*runs); run++) {
        if (has_flag(run, PROXY_IS_OPEN))
            return (struct nccl_traffic){0};
        traffic.reported_ns = MIN(traffic.reported_ns, run->start_ns);
        if (!has_begun_on_network(run))
            continue;
        traffic.start_ns = MIN(traffic.start_ns, field_or_0(run, NETWORK_START_NS));
        traffic.end_ns = MAX(traffic.end_ns, field_or_0(run, NETWORK_END_NS));
        traffic.known = true;
    }
    return traffic;
}

/* Whether the run's kernel sends its first step without waiting for another rank. */
static bool sends_at_once(const struct trace *trace, const struct event *run)
{
    const char *algorithm = trace_name(trace, (uint64_t)field_or_0(run, FIELD_ALGORITHM));
    return event_op(run) == OP_SEND || (op_holds_all(event_op(run)) && !strcmp(algorithm, "RING"));
}

/* The evidence from all runs of a launch that has no kernel. */
struct launch_evidence {
    int64_t start_ns;  /* the first evidence that its kernel ran, or INT64_MAX */
    bool shows_start;  /* that evidence came just as the kernel began */
    bool is_under_way; /* some run has begun and not ended */
    bool by_channel;   /* a channel, and not only a proxy, shows that */
    bool awaits_gpu;   /* a proxy would have seen the kernel begin */
    bool may_wait;     /* but a run that shows nothing may come first, and be waiting for a rank */
};

static void add_evidence(struct launch_evidence *evidence, const struct trace *trace,
                         const struct event *run)
{
    bool is_open = has_field(run, FIELD_UNFINISHED);
    bool is_to_itself =
        is_message(run) && field_or_0(run, FIELD_PEER) == field_or_0(run, FIELD_GROUP_RANK);
    bool shows = sends_at_once(trace, run) || event_op(run) == OP_RECV;

    if (has_channels(run))
        evidence->start_ns = MIN(evidence->start_ns, run->start_ns);
    if (has_begun_on_network(run))
        evidence->start_ns = MIN(evidence->start_ns, field_or_0(run, NETWORK_START_NS));
    /* A collective's last network step marks its end only if that step is a receive. */
    evidence->shows_start |= sends_at_once(trace, run) && has_flag(run, PROXY_SENDS) &&
                             has_begun_on_network(run) &&
                             (is_message(run) || has_flag(run, PROXY_RECEIVES));
    evidence->by_channel |= is_open;
    evidence->is_under_way |=
        is_open || (has_begun_on_network(run) && has_flag(run, PROXY_IS_OPEN));
    evidence->awaits_gpu |= shows && has_flag(run, PROXY_AWAITS_GPU);
    evidence->may_wait |= !is_to_itself && !(shows && has_flag(run, PROXY_IS_OPEN));
}

/* Marks a run as begun and not finished. */
static void leave_open(struct event *run, int64_t start_ns)
{
    if (!has_field(run, FIELD_UNFINISHED)) {
        run->start_ns = start_ns;
        run->end_ns = MAX(start_ns, field_or_0(run, NETWORK_END_NS));
    }
    fields_set(&run->fields, FIELD_UNFINISHED, 1);
}

/* Ends a run with its last network step. It counts as timed only if its start is known too. */
static void end_by_network(struct event *run, const struct launch_evidence *evidence)
{
    int64_t end_ns = field_or_0(run, NETWORK_END_NS);

    run->fields.present &= ~(FIELD_BIT(FIELD_UNFINISHED) | FIELD_BIT(FIELD_SLACK_NS));
    if (evidence->shows_start && (is_message(run) || has_flag(run, PROXY_RECEIVES))) {
        run->start_ns = evidence->start_ns;
        run->end_ns = end_ns;
        return;
    }
    run->end_ns = MIN(run->end_ns, MAX(end_ns, run->start_ns));
    distrust(run);
    fields_set(&run->fields, FIELD_DONE_NS, MAX(end_ns - run->start_ns, 0));
}

/* For a run that shows no evidence of its own: returns false if it is known not to have begun. */
static bool may_have_begun(const struct event *run, const struct launch_evidence *evidence)
{
    bool is_timed = !nccl_run_is_untimed(run);

    if (evidence->start_ns != INT64_MAX)
        return !(is_timed && evidence->by_channel) && (is_message(run) || !evidence->is_under_way);
    if (evidence->awaits_gpu && !evidence->may_wait)
        return false;
    /* NCCL reports no channels for the replays of symmetric kernels. */
    return !is_timed || (has_field(run, FIELD_TAG) && !has_flag(run, PROXY_IS_OPEN));
}

/* Times a run that has neither a kernel nor channel times. Returns false if it is to be dropped. */
static bool place_by_evidence(struct event *run, const struct launch_evidence *evidence)
{
    bool is_open = has_field(run, FIELD_UNFINISHED);

    /* The channels of a launch's messages all end together, and stale ones may never end. So for
     * those, the network is the better evidence. */
    if (is_done_on_network(run) && (!is_open || is_message(run) || nccl_run_is_untimed(run)))
        end_by_network(run, evidence);
    else if (is_open || has_begun_on_network(run))
        leave_open(run, field_or_0(run, NETWORK_START_NS));
    else if (!may_have_begun(run, evidence))
        return false;
    else if (is_message(run) && has_flag(run, PROXY_IS_OPEN) && evidence->start_ns != INT64_MAX)
        leave_open(run, evidence->start_ns);
    else
        distrust(run);
    return true;
}

/* Gives a run its final times. CUPTI's time for a kernel is more exact than the times of NCCL's
 * reports, so the runs are placed relative to their kernel. */
static void place_run(struct event *run, const struct event *kernel, struct nccl_extent extent)
{
    const uint64_t inherited = FIELD_BIT(FIELD_CORRELATION) | FIELD_BIT(FIELD_DEVICE) |
                               FIELD_BIT(FIELD_STREAM) | FIELD_BIT(FIELD_GRAPH) |
                               FIELD_BIT(FIELD_GRAPH_NODE);

    if (has_field(run, FIELD_GPU_NS) && !has_field(run, FIELD_UNFINISHED)) {
        if (kernel)
            run->start_ns =
                kernel->start_ns +
                MIN(field_or_0(run, FIELD_GPU_START_NS) - extent.gpu_start_ns, EVENT_MAX_NS / 2);
        run->start_ns = MIN(run->start_ns, EVENT_MAX_NS / 2);
        run->end_ns = run->start_ns + field_or_0(run, FIELD_GPU_NS);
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
               : COMPARE(field_or_0(a, FIELD_OPERATION), field_or_0(b, FIELD_OPERATION));
}

/* NCCL gives a batch of operations the same timestamps, so any of them may have finished much
 * earlier. This gives runs that overlap a slack of their whole duration. */
static void mark_shared_times(nccl_runs *runs)
{
    struct event *all = runs->items;
    int64_t until_ns = 0;

    ARRAY_SORT(*runs, compare_starts);
    for (size_t i = 0; i < runs->count; i++) {
        bool shares = all[i].start_ns < until_ns ||
                      (i + 1 < runs->count && all[i + 1].start_ns < all[i].end_ns);

        if (shares && !nccl_run_is_untimed(&all[i]))
            fields_set(&all[i].fields, FIELD_SLACK_NS, all[i].end_ns - all[i].start_ns);
        until_ns = MAX(until_ns, all[i].end_ns);
    }
}

void nccl_times_settle(nccl_runs *runs, const struct trace *trace, const struct event *kernel)
{
    struct nccl_extent extent = nccl_times_extent(runs);
    struct launch_evidence evidence = {.start_ns = INT64_MAX};
    size_t kept = 0;

    if (kernel && extent.known && !nccl_extent_fits(extent, kernel))
        nccl_times_distrust(runs);
    for (size_t i = 0; !kernel && i < runs->count; i++)
        add_evidence(&evidence, trace, &runs->items[i]);
    for (size_t i = 0; i < runs->count; i++) {
        struct event *run = &runs->items[i];
        bool is_timed = has_field(run, FIELD_GPU_NS) && !has_field(run, FIELD_UNFINISHED);

        if (!kernel && !is_timed && !place_by_evidence(run, &evidence))
            continue;
        place_run(run, kernel, extent);
        if (kept++ != i)
            runs->items[kept - 1] = *run;
    }
    runs->count = kept;
    mark_shared_times(runs);
}
