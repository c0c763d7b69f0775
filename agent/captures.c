#include "agent/captures.h"

/* CUPTI's records come every 200 ms. */
#define SETTLE_NS (600 * NS_PER_MS)

/* Until this long before it, an edge follows the latest pings. */
#define FIXED_NS (20 * NS_PER_MS)

static int64_t local_time(int64_t collector_ns, int64_t offset_ns)
{
    return CLAMP(CLAMP(collector_ns, 0, EVENT_MAX_NS) - offset_ns, 0, EVENT_MAX_NS);
}

/* False if it was over before this node heard of it. */
static bool place_edges(struct captures *captures, struct pinger *pinger)
{
    struct ring_order *order = &captures->order;
    int64_t now_ns = clock_now_ns(), offset_ns;

    if (!pinger_offset(pinger, &offset_ns))
        return true;
    if (!order->number && now_ns > local_time(captures->wanted.end_ns, offset_ns))
        return false;
    if (!order->number || now_ns < order->from_ns - FIXED_NS)
        order->from_ns = MAX(local_time(captures->wanted.start_ns, offset_ns), now_ns);
    if (!order->number || now_ns < order->until_ns - FIXED_NS)
        order->until_ns = MAX(local_time(captures->wanted.end_ns, offset_ns), order->from_ns);
    order->number = captures->wanted.number;
    return true;
}

void captures_follow(struct captures *captures, const Ct__Capture *latest, struct pinger *pinger,
                     struct outbox *outbox)
{
    if (!captures->wanted.number && latest->number > outbox->journal.page.capture)
        captures->wanted = *latest;
    if (captures->wanted.number && !captures->wanted.recall && !place_edges(captures, pinger)) {
        outbox->journal.page.capture = captures->wanted.number;
        *captures = (struct captures){0};
    }
    rings_steer(&outbox->rings, &captures->order);
}

bool captures_are_due(const struct captures *captures, const struct rings *rings)
{
    RINGS_EACH (ring, rings) {
        if (ring_reader_gpu_delivered_ns(ring->reader) < captures->order.until_ns)
            return false;
    }
    return captures->wanted.recall ||
           (captures->order.number && clock_now_ns() > captures->order.until_ns + SETTLE_NS);
}

void captures_finish(struct captures *captures, struct outbox *outbox)
{
    int64_t now_ns = clock_now_ns(), communicated_ns = outbox->journal.page.communicated_ns;
    Ct__Window window = CT__WINDOW__INIT;

    if (!captures->wanted.number)
        return;
    window.is_recall = captures->wanted.recall;
    window.capture = captures->wanted.number;
    window.start_ns = captures->order.from_ns;
    window.end_ns = captures->order.until_ns;
    if (captures->wanted.recall) {
        window.start_ns = outbox->keep_ns ? MAX(now_ns - outbox->keep_ns, 0) : 0;
        window.end_ns = now_ns;
        if (captures->wanted.recall == CT__RECALL__RECALL_BEFORE_HANG && communicated_ns &&
            outbox->keep_ns)
            recent_span_before(communicated_ns, outbox->keep_ns, &window.start_ns, &window.end_ns);
        outbox_recall(outbox, &window);
    }
    window.end_ns = MIN(window.end_ns, now_ns);
    window.start_ns = MIN(window.start_ns, window.end_ns);
    draft_batch_add_window(&outbox->draft, &window);
    outbox->journal.page.capture = window.capture;
    *captures = (struct captures){0};
}

void captures_recall_all(struct outbox *outbox)
{
    Ct__Window window = CT__WINDOW__INIT;

    if (!outbox->recent.held.count)
        return;
    window.is_recall = true;
    window.start_ns = outbox->recent.held.items[0].first_ns;
    window.end_ns = clock_now_ns();
    outbox_recall(outbox, &(Ct__Window){.end_ns = EVENT_MAX_NS});
    draft_batch_add_window(&outbox->draft, &window);
}
