/* Says in the trace where GPU events are missing and why, so that no reader takes that time for an
 * idle GPU. Thread-safe. */
#ifndef AGENT_PROBE_CUDA_GAPS_H
#define AGENT_PROBE_CUDA_GAPS_H

#include "agent/probe/recorder.h"

enum cupti_gap_cause {
    GAP_OTHER_PROFILER,
    GAP_CUPTI_FAILED,
    GAP_LATE_START,
    GAP_FORCED_FLUSH,
    GAP_EARLIER_LAUNCHES,
};

/* One gap is open at a time, so these do nothing if it is already so. One thread at a time. */
void cupti_gap_open(enum cupti_gap_cause cause, int64_t from_ns);
void cupti_gap_close(void);
bool cupti_gap_is_open(void);

void cupti_gap_record(enum cupti_gap_cause cause, int64_t from_ns, int64_t until_ns);

/* CUPTI has come on in a running job. Work that was queued by then gets no record, so the GPU is
 * not known to be idle before the first work that has one. The second call draws that gap, once all
 * work up to it has been delivered. One thread at a time. */
void cupti_gap_await_first_work(int64_t on_ns);
void cupti_gap_check_first_work(int64_t delivered_ns);

/* A forced flush uses up the records of unfinished work, which come without times. What that
 * means depends on why it was forced. */
enum cupti_flush {
    FLUSH_ORDINARY,
    FLUSH_OVERDUE,  /* the job goes on or hangs, and the finished work is needed now */
    FLUSH_LAST,     /* the process or its context ends */
    FLUSH_UNWANTED, /* the unfinished work lies outside all windows, or in a gap */
};

/* Around each flush. All unfinished work was launched after `delivered_ns`. The second returns
 * whether there was any. */
void cupti_gap_begin_flush(enum cupti_flush flush, int64_t delivered_ns);
bool cupti_gap_end_flush(void);

/* A record without times: of work on a stream with these fields, or of anything else if NULL. */
void cupti_gap_take_untimed(const struct fields *work);

/* Work with times, which shows that earlier work on its stream is over. */
void cupti_gap_see_work(const struct fields *work, int64_t start_ns);

#endif
