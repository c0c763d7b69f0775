/* Records gaps: spans of time for which GPU events are missing, with the cause. Without them, a
 * reader would take that time for an idle GPU. Thread-safe, except where stated. */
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

/* Only one gap can be open, so opening a second one, or closing none, does nothing. One thread at a
 * time. */
void cupti_gap_open(enum cupti_gap_cause cause, int64_t from_ns);
void cupti_gap_close(void);
bool cupti_gap_is_open(void);

/* Records a gap whose end is already known. */
void cupti_gap_record(enum cupti_gap_cause cause, int64_t from_ns, int64_t until_ns);

/* For when CUPTI is turned on in a running job. Work that was already queued gets no record, so the
 * GPU cannot be assumed idle until the first work that has one. Call the first function at that
 * moment, and the second after each flush: it records the gap once everything up to that first work
 * has been delivered. One thread at a time. */
void cupti_gap_await_first_work(int64_t enabled_ns);
void cupti_gap_check_first_work(int64_t delivered_ns);

/* Why CUPTI is flushed. All but FLUSH_ORDINARY are forced. A forced flush delivers the records of
 * unfinished work without times, and they never come again. How that loss is reported depends on
 * the reason. */
enum cupti_flush {
    FLUSH_ORDINARY,
    FLUSH_OVERDUE, /* the finished work is needed now; the job may be running or hung */
    FLUSH_LAST,    /* the process or its context ends */
    FLUSH_DISCARD, /* the unfinished work is outside all captures or in a gap: no loss */
};

/* Call these around each flush. All unfinished work was launched after `delivered_ns`. The second
 * returns whether the flush delivered any record without times. */
void cupti_gap_begin_flush(enum cupti_flush flush, int64_t delivered_ns);
bool cupti_gap_end_flush(void);

/* Accounts for a record without times. `work` has its fields if it is GPU work, and is NULL
 * otherwise. */
void cupti_gap_take_untimed(const struct fields *work);

/* Reports GPU work that has times, which proves that earlier work on its stream has ended. */
void cupti_gap_see_work(const struct fields *work, int64_t start_ns);

#endif
