#include "agent/probe/cuda/event.h"

/* No host has been up for 31 years, so a later time is Unix time, CUPTI's default. */
#define LATEST_RAW_NS UINT64_C(1000000000000000000)

static void note_wrong_clock(void)
{
    static atomic_flag noted = ATOMIC_FLAG_INIT;

    /* Relaxed: the flag guards no data. */
    if (!atomic_flag_test_and_set_explicit(&noted, memory_order_relaxed))
        recorder_note("GPU events are missing: CUPTI timed them on its own clock, as it does when "
                      "another tool started it first; run one tool at a time");
}

static bool admit(const struct label *name, uint64_t start_ns, uint64_t end_ns)
{
    /* CUPTI leaves 0 where it had no memory for timing, or where the work had not finished. */
    bool timed = start_ns != 0 && start_ns <= end_ns;

    if (name && timed && end_ns <= LATEST_RAW_NS)
        return true;
    recorder_count_lost(1);
    if (timed && start_ns > LATEST_RAW_NS)
        note_wrong_clock();
    return false;
}

void cupti_event_slice(enum category category, struct label *name, uint64_t start_ns,
                       uint64_t end_ns, const struct fields *fields)
{
    if (admit(name, start_ns, end_ns))
        recorder_slice(category, name, (int64_t)start_ns, (int64_t)end_ns, fields);
}

void cupti_event_mark(enum category category, struct label *name, uint64_t time_ns,
                      const struct fields *fields)
{
    if (admit(name, time_ns, time_ns))
        recorder_mark(category, name, (int64_t)time_ns, fields);
}
