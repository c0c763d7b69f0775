#include "agent/node/capture_windows.h"

/* How long after a window's end to wait for the calls that began inside it. */
#define SETTLE_NS (600 * NS_PER_MS)

/* The longest wait for GPU records, whatever the collector asks for. */
#define LONGEST_WAIT_NS (60 * NS_PER_S)

/* A window's start and end are adjusted to the latest pings until this long before they occur. */
#define FIXED_NS (20 * NS_PER_MS)
/* How long to wait after forcing a flush. A probe looks for requests five times a second. */
#define FORCED_WAIT_NS (2 * NS_PER_S)

static void note_missing(const struct ring_reader *reader, struct batch_builder *batch,
                         const char *purpose)
{
    struct error note;

    error_format(&note,
                 "GPU events are missing from %s: a process did not hand them over in time, as "
                 "when it is stopped or CUPTI is stuck; they may still reach the store",
                 purpose);
    batch_builder_add_note(batch, ring_reader_process(reader)->id, note.message, false);
}

/* Call it often. Returns true once every process has put its GPU records in its ring, or has failed
 * to even when forced. The batch then gets a note, which names `purpose`. */
static bool gpu_wait_poll(struct gpu_wait *wait, const struct ring_set *rings,
                          struct batch_builder *batch, const char *purpose)
{
    int64_t now_ns = clock_now_ns();
    bool forces = !wait->forced_ns && now_ns >= wait->force_ns;
    bool gives_up = wait->forced_ns && now_ns - wait->forced_ns > FORCED_WAIT_NS;
    bool has_all = true;

    if (wait->is_over)
        return true;
    RING_SET_EACH (ring, rings) {
        if (ring_reader_gpu_delivered_ns(ring->reader) >= wait->needed_ns)
            continue;
        has_all = false;
        if (forces)
            ring_reader_request_gpu_flush(ring->reader);
        if (gives_up)
            note_missing(ring->reader, batch, purpose);
    }
    if (forces)
        wait->forced_ns = now_ns;
    wait->is_over = has_all || gives_up;
    return wait->is_over;
}

static int64_t local_time(int64_t collector_ns, int64_t offset_ns)
{
    return CLAMP(CLAMP(collector_ns, 0, EVENT_MAX_NS) - offset_ns, 0, EVENT_MAX_NS);
}

/* Converts the capture's window to our clock. Returns false if it was over before this node heard
 * of it. */
static bool place_edges(struct node_capture *capture, struct pinger *pinger)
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

static void place_recall(struct node_capture *capture, const struct flush_queue *queue)
{
    struct ring_order *order = &capture->order;
    const struct journal_page *page = &queue->journal.page;
    int64_t now_ns = clock_now_ns();
    bool is_for_hang = capture->wanted.recall == CT__RECALL__RECALL_BEFORE_HANG;

    order->from_ns = page->keep_ns ? MAX(now_ns - page->keep_ns, 0) : 0;
    order->until_ns = now_ns;
    if (is_for_hang && page->communicated_ns && page->keep_ns)
        keep_last_span_before(page->communicated_ns, page->keep_ns, &order->from_ns,
                              &order->until_ns);
    order->until_ns = MIN(order->until_ns, now_ns);
    /* The GPUs were flushed before the hang was looked for. */
    capture->gpu.is_over = is_for_hang;
}

static bool is_due(struct node_capture *capture, struct flush_queue *queue)
{
    int64_t until_ns = capture->order.until_ns;
    bool has_closed = capture->order.number && clock_now_ns() > until_ns + SETTLE_NS;

    if (!has_closed && !capture->wanted.recall)
        return false;
    capture->gpu.needed_ns = until_ns;
    capture->gpu.force_ns =
        until_ns + CLAMP(capture->wanted.gpu_wait_ns, SETTLE_NS, LONGEST_WAIT_NS);
    return gpu_wait_poll(&capture->gpu, &queue->rings, &queue->batch,
                         path_format("capture %u", capture->wanted.number).text);
}

static void follow_flush(struct capture_windows *captures, const Ct__Capture *latest,
                         struct flush_queue *queue)
{
    if (latest->flush_id && latest->flush_id != captures->flush_id) {
        captures->flush_id = latest->flush_id;
        captures->is_flushing = true;
        captures->flush = (struct gpu_wait){
            .needed_ns = clock_now_ns() - CLAMP(latest->flush_age_ns, 0, EVENT_MAX_NS)};
    }
    if (captures->is_flushing)
        gpu_wait_poll(&captures->flush, &queue->rings, &queue->batch, "the search for a hang");
}

void capture_windows_follow(struct capture_windows *captures, const Ct__Capture *latest,
                            struct pinger *pinger, struct flush_queue *queue)
{
    struct node_capture *current = &captures->current;

    if (!current->wanted.number && latest->number > queue->journal.page.capture) {
        current->wanted = *latest;
        if (latest->recall)
            place_recall(current, queue);
    }
    if (current->wanted.number && !current->wanted.recall && !place_edges(current, pinger)) {
        queue->journal.page.capture = current->wanted.number;
        *current = (struct node_capture){0};
    }
    current->is_due = is_due(current, queue);
    follow_flush(captures, latest, queue);
    RING_SET_EACH (ring, &queue->rings)
        ring_reader_steer(ring->reader, &current->order);
}

static void finish_capture(struct node_capture *capture, struct flush_queue *queue)
{
    Ct__Window window = CT__WINDOW__INIT;

    window.is_recall = capture->wanted.recall;
    window.capture = capture->wanted.number;
    window.start_ns = capture->order.from_ns;
    window.end_ns = capture->order.until_ns;
    if (window.is_recall)
        flush_queue_recall(queue, &window);
    window.end_ns = MIN(window.end_ns, clock_now_ns());
    window.start_ns = MIN(window.start_ns, window.end_ns);
    batch_builder_add_window(&queue->batch, &window);
    queue->journal.page.capture = window.capture;
    *capture = (struct node_capture){0};
}

void capture_windows_finish(struct capture_windows *captures, struct flush_queue *queue)
{
    struct node_capture *current = &captures->current;

    if (current->wanted.number && (current->is_due || !ring_set_are_live(&queue->rings)))
        finish_capture(current, queue);
    if (captures->is_flushing && captures->flush.is_over) {
        queue->batch.flushed_id = captures->flush_id;
        captures->is_flushing = false;
    }
}

void capture_windows_recall_all(struct flush_queue *queue)
{
    Ct__Window window = CT__WINDOW__INIT;

    window.is_recall = true;
    window.start_ns = queue->recent.held.count ? queue->recent.held.items[0].first_ns : 0;
    window.end_ns = clock_now_ns();
    flush_queue_recall(queue, &(Ct__Window){.end_ns = EVENT_MAX_NS});
    if (window.start_ns)
        batch_builder_add_window(&queue->batch, &window);
}
