#include "agent/node/gpu_wait.h"

/* A probe looks for requests five times a second. */
#define FORCED_WAIT_NS (2 * NS_PER_S)

static void note_missing(const struct ring_reader *reader, struct batch_builder *draft,
                         const char *purpose)
{
    struct error note;

    error_format(&note,
                 "GPU events are missing from %s: a process did not hand them over in time, as "
                 "when it is stopped or CUPTI is stuck; they may still reach the store",
                 purpose);
    batch_builder_add_note(draft, ring_reader_process(reader)->id, note.message, false);
}

bool gpu_wait_tend(struct gpu_wait *wait, const struct ring_set *rings, struct batch_builder *draft,
                   const char *purpose)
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
            note_missing(ring->reader, draft, purpose);
    }
    if (forces)
        wait->forced_ns = now_ns;
    wait->is_over = has_all || gives_up;
    return wait->is_over;
}
