#include "agent/probe/cuda/activity_buffers.h"

#include "agent/probe/cuda/late_work.h"
#include "agent/probe/cuda/libraries/buffer_pool.h"
#include "agent/probe/cuda/libraries/driver.h"
#include "agent/probe/cuda/libraries/error_text.h"
#include "agent/probe/cuda/libraries/library.h"
#include "agent/probe/cuda/records.h"
#include "base/array.h"
#include "base/clock.h"

/* The job's profiler. Sequentially consistent, since none of this is on a hot path. */
static struct {
    _Atomic(CUpti_BuffersCallbackRequestFunc) request;
    _Atomic(CUpti_BuffersCallbackCompleteFunc) complete;
    atomic_bool gets_records;
    _Atomic int64_t buffers_out;
} profiler;

static void CUPTIAPI on_buffer_wanted(uint8_t **buffer, size_t *size_bytes, size_t *max_records)
{
    KEEP_ERRNO;
    CUpti_BuffersCallbackRequestFunc request = profiler.gets_records ? profiler.request : NULL;

    *buffer = NULL;
    *size_bytes = *max_records = 0;
    if (request) {
        request(buffer, size_bytes, max_records);
        profiler.buffers_out += *buffer != NULL;
    } else if (cuda_driver_borrow()) {
        *buffer = buffer_pool_take(size_bytes);
    }
}

/* Returns false if the walk stopped at a half-written record, in which case any later ones are
 * lost. */
static bool visit_records(uint8_t *buffer, size_t valid_bytes,
                          void (*visit)(const CUpti_Activity *))
{
    CUpti_Activity *record = NULL;
    CUptiResult result;

    /* Only CUPTI knows the size of its version's records. */
    while ((result = cupti.next_record(buffer, valid_bytes, &record)) == CUPTI_SUCCESS)
        visit(record);
    return result == CUPTI_ERROR_MAX_LIMIT_REACHED;
}

/* Two passes, because a kernel's record comes before that of its launch call, and depends on it. */
static void read_records(uint8_t *buffer, size_t valid_bytes)
{
    visit_records(buffer, valid_bytes, cupti_record_learn);
    late_work_resolve();
    if (!visit_records(buffer, valid_bytes, cupti_record_translate))
        recorder_count_lost(1);
}

static size_t take_dropped_count(void)
{
    size_t dropped = 0;

    return cupti.take_dropped_count(NULL, 0, &dropped) == CUPTI_SUCCESS ? dropped : 0;
}

static void count_dropped(void)
{
    size_t dropped = take_dropped_count();

    if (!dropped)
        return;
    recorder_count_lost(dropped);
    NOTE_ONCE("GPU events are missing: CUPTI dropped records for lack of buffers; leave GPU and "
              "host memory free, or record less");
}

static void CUPTIAPI on_buffer_filled(CUcontext context, uint32_t stream, uint8_t *buffer,
                                      size_t size_bytes, size_t valid_bytes)
{
    KEEP_ERRNO;
    CUpti_BuffersCallbackCompleteFunc complete = profiler.complete;

    /* A forked child must not record its copies of the parent's buffers. */
    if (!buffer || !cuda_driver_borrow())
        return;
    if (buffer_pool_owns(buffer)) {
        if (!profiler.gets_records) {
            if (valid_bytes)
                read_records(buffer, valid_bytes);
            count_dropped();
        }
        buffer_pool_return(buffer);
    } else if (complete) {
        complete(context, stream, buffer, size_bytes, valid_bytes);
        profiler.buffers_out--;
    }
}

int activity_buffers_start(struct error *err)
{
    return cupti_result_check(cupti.set_buffer_callbacks(on_buffer_wanted, on_buffer_filled),
                              "cuptiActivityRegisterCallbacks", err);
}

int64_t activity_buffers_flush(enum cupti_flush flush)
{
    bool forced = flush != FLUSH_ORDINARY;
    int64_t start_ns = clock_now_ns(), oldest_ns = buffer_pool_oldest_ns();
    struct error err;

    cupti_gap_begin_flush(flush, MIN(start_ns, oldest_ns));
    CUptiResult result = cupti.flush(forced ? CUPTI_ACTIVITY_FLAG_FLUSH_FORCED : 0);
    bool used_up_work = cupti_gap_end_flush();

    late_work_resolve();
    /* CUPTI may have dropped records without returning any buffer. */
    count_dropped();
    if (cupti_result_check(result, "cuptiActivityFlushAll", &err) < 0) {
        /* After a failed ordinary flush nothing is lost: the next one fetches the records. */
        if (forced)
            NOTE_ONCE("GPU events are missing: %s", err.message);
        return 0;
    }
    if (forced)
        buffer_pool_note_flush(start_ns);
    if (!forced || !used_up_work)
        oldest_ns = buffer_pool_oldest_ns();
    return MIN(start_ns, oldest_ns);
}

void activity_buffers_set_profiler(CUpti_BuffersCallbackRequestFunc request,
                                   CUpti_BuffersCallbackCompleteFunc complete)
{
    profiler.complete = complete;
    profiler.request = request;
}

void activity_buffers_divert(bool to_profiler)
{
    /* Reset the count of dropped records, which were the profiler's. */
    if (!to_profiler)
        take_dropped_count();
    profiler.gets_records = to_profiler;
}

bool activity_buffers_owed_to_profiler(void)
{
    return profiler.buffers_out > 0;
}
