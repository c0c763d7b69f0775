#include "agent/node/capture_windows.h"

/* For the calls that begin in a window and end soon after it. */
#define SETTLE_NS (600 * NS_PER_MS)

/* For the GPUs' records, whatever a collector asks for. */
#define LONGEST_WAIT_NS (60 * NS_PER_S)

/* Until this long before it, an edge follows the latest pings. */
#define FIXED_NS (20 * NS_PER_MS)

static int64_t local_time(int64_t collector_ns, int64_t offset_ns)
{
    return CLAMP(CLAMP(collector_ns, 0, EVENT_MAX_NS) - offset_ns, 0, EVENT_MAX_NS);
}

/* False if it was over before this node heard of it. */
static bool place_edges(struct capture *capture, struct pinger *pinger)
{
    struct ring_order *order = &capture->order;
    int64_t now_ns = clock_now_ns(), offset_ns;

    if (!pinger_offset(pinger, &offset_ns))
        return true;
    if (!order->number && now_ns > local_time(capture->wanted.end_ns, offset_ns))
        return false;
    if (!order->number || now_ns < order->from_ns - FIXED_NS)
        order->from_ns = MAX(local_time(capture->wanted.start_ns, offset_ns), now_ns);
    if (!order->number || now_ns < order->until_ns - FIXED_NS)
        order->until_ns = MAX(local_time(capture->wanted.end_ns, offset_ns), order->from_ns);
    order->number = capture->wanted.number;
    return true;
}

static void place_recall(struct capture *capture, const struct flush_queue *outbox)
{
    struct ring_order *order = &capture->order;
    int64_t now_ns = clock_now_ns(), communicated_ns = outbox->journal.page.communicated_ns;
    bool is_for_hang = capture->wanted.recall == CT__RECALL__RECALL_BEFORE_HANG;

    order->from_ns =
        outbox->journal.page.keep_ns ? MAX(now_ns - outbox->journal.page.keep_ns, 0) : 0;
    order->until_ns = now_ns;
    if (is_for_hang && communicated_ns && outbox->journal.page.keep_ns)
        keep_last_span_before(communicated_ns, outbox->journal.page.keep_ns, &order->from_ns,
                              &order->until_ns);
    order->until_ns = MIN(order->until_ns, now_ns);
    /* The GPUs were flushed before the hang was looked for. */
    capture->gpu.is_over = is_for_hang;
}

static bool is_due(struct capture *capture, struct flush_queue *outbox)
{
    int64_t until_ns = capture->order.until_ns;
    bool has_closed = capture->order.number && clock_now_ns() > until_ns + SETTLE_NS;

    if (!has_closed && !capture->wanted.recall)
        return false;
    capture->gpu.needed_ns = until_ns;
    capture->gpu.force_ns =
        until_ns + CLAMP(capture->wanted.gpu_wait_ns, SETTLE_NS, LONGEST_WAIT_NS);
    return gpu_wait_tend(&capture->gpu, &outbox->rings, &outbox->draft,
                         path_format("capture %u", capture->wanted.number).text);
}

static void follow_flush(struct capture_windows *captures, const Ct__Capture *latest,
                         struct flush_queue *outbox)
{
    if (latest->flush_id && latest->flush_id != captures->flush_id) {
        captures->flush_id = latest->flush_id;
        captures->is_flushing = true;
        captures->flush = (struct gpu_wait){
            .needed_ns = clock_now_ns() - CLAMP(latest->flush_age_ns, 0, EVENT_MAX_NS)};
    }
    if (captures->is_flushing)
        gpu_wait_tend(&captures->flush, &outbox->rings, &outbox->draft, "the search for a hang");
}

void capture_windows_follow(struct capture_windows *captures, const Ct__Capture *latest,
                            struct pinger *pinger, struct flush_queue *outbox)
{
    struct capture *current = &captures->current;

    if (!current->wanted.number && latest->number > outbox->journal.page.capture) {
        current->wanted = *latest;
        if (latest->recall)
            place_recall(current, outbox);
    }
    if (current->wanted.number && !current->wanted.recall && !place_edges(current, pinger)) {
        outbox->journal.page.capture = current->wanted.number;
        *current = (struct capture){0};
    }
    current->is_due = is_due(current, outbox);
    follow_flush(captures, latest, outbox);
    ring_set_steer(&outbox->rings, &current->order);
}

static void finish_capture(struct capture *capture, struct flush_queue *outbox)
{
    Ct__Window window = CT__WINDOW__INIT;

    window.is_recall = capture->wanted.recall;
    window.capture = capture->wanted.number;
    window.start_ns = capture->order.from_ns;
    window.end_ns = capture->order.until_ns;
    if (window.is_recall)
        flush_queue_recall(outbox, &window);
    window.end_ns = MIN(window.end_ns, clock_now_ns());
    window.start_ns = MIN(window.start_ns, window.end_ns);
    batch_builder_add_window(&outbox->draft, &window);
    outbox->journal.page.capture = window.capture;
    *capture = (struct capture){0};
}

void capture_windows_finish(struct capture_windows *captures, struct flush_queue *outbox)
{
    struct capture *current = &captures->current;

    if (current->wanted.number && (current->is_due || !ring_set_are_live(&outbox->rings)))
        finish_capture(current, outbox);
    if (captures->is_flushing && captures->flush.is_over) {
        outbox->draft.flushed_id = captures->flush_id;
        captures->is_flushing = false;
    }
}

void capture_windows_recall_all(struct flush_queue *outbox)
{
    Ct__Window window = CT__WINDOW__INIT;

    window.is_recall = true;
    window.start_ns = outbox->recent.held.count ? outbox->recent.held.items[0].first_ns : 0;
    window.end_ns = clock_now_ns();
    flush_queue_recall(outbox, &(Ct__Window){.end_ns = EVENT_MAX_NS});
    if (window.start_ns)
        batch_builder_add_window(&outbox->draft, &window);
}
