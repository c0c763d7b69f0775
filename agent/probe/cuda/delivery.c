#include "agent/probe/cuda/delivery.h"

#include <stdlib.h>

#include "agent/probe/cuda/driver.h"
#include "agent/probe/cuda/library.h"
#include "agent/probe/cuda/records.h"
#include "agent/probe/cuda/results.h"
#include "agent/probe/recorder.h"
#include "base/array.h"

/* Some thousands of launches. A larger one would lose more when the process is killed. */
#define BUFFER_BYTES ((size_t)1 << 20)

/* Buffers are asked for inside the job's CUDA calls, where a used one saves the page faults. A
 * release into a slot pairs with the acquire that takes the buffer out. */
static _Atomic(uint8_t *) spares[8];

static uint8_t *take_buffer(void)
{
    for (size_t i = 0; i < ARRAY_LEN(spares); i++) {
        uint8_t *buffer = atomic_exchange_explicit(&spares[i], NULL, memory_order_acquire);

        if (buffer)
            return buffer;
    }
    /* malloc gives the 8-byte alignment that records need. */
    return malloc(BUFFER_BYTES);
}

static void keep_buffer(uint8_t *buffer)
{
    for (size_t i = 0; i < ARRAY_LEN(spares); i++) {
        uint8_t *empty = NULL;

        if (atomic_compare_exchange_strong_explicit(&spares[i], &empty, buffer,
                                                    memory_order_release, memory_order_relaxed))
            return;
    }
    free(buffer);
}

/* There is no limit on the buffers lent, because a refusal can crash CUPTI before CUDA 12.9. */
static void CUPTIAPI on_buffer_wanted(uint8_t **buffer, size_t *size_bytes, size_t *max_records)
{
    int saved_errno = errno;

    *buffer = take_buffer();
    *size_bytes = *buffer ? BUFFER_BYTES : 0;
    *max_records = 0;
    errno = saved_errno;
}

static void read_records(uint8_t *buffer, size_t valid_bytes)
{
    CUpti_Activity *record = NULL;
    CUptiResult result;

    /* Only CUPTI knows the size of its version's records. */
    while ((result = cupti.next_record(buffer, valid_bytes, &record)) == CUPTI_SUCCESS)
        cupti_record_translate(record);
    /* A half-written record ends the walk, and hides whether others follow it. */
    if (result != CUPTI_ERROR_MAX_LIMIT_REACHED)
        recorder_count_lost(1);
}

static void count_dropped(void)
{
    size_t dropped = 0;

    if (cupti.take_dropped_count(NULL, 0, &dropped) == CUPTI_SUCCESS && dropped)
        recorder_count_lost(dropped);
}

static void CUPTIAPI on_buffer_filled(CUcontext context, uint32_t stream, uint8_t *buffer,
                                      size_t size_bytes, size_t valid_bytes)
{
    int saved_errno = errno;

    (void)context;
    (void)stream;
    (void)size_bytes;
    /* A forked child has copies of its parent's records. */
    if (!buffer || !cuda_driver_borrow())
        return;
    if (valid_bytes)
        read_records(buffer, valid_bytes);
    keep_buffer(buffer);
    count_dropped();
    errno = saved_errno;
}

int cupti_delivery_start(struct error *err)
{
    return cupti_result_check(cupti.set_buffer_callbacks(on_buffer_wanted, on_buffer_filled),
                              "cuptiActivityRegisterCallbacks", err);
}

void cupti_delivery_flush(bool forced)
{
    CUptiResult result = cupti.flush(forced ? CUPTI_ACTIVITY_FLAG_FLUSH_FORCED : 0);
    struct error err;

    /* What an ordinary flush fails to fetch is left for the next one. */
    if (forced && cupti_result_check(result, "cuptiActivityFlushAll", &err) < 0)
        recorder_note("GPU events are missing: %s", err.message);
    /* CUPTI may have dropped records and have no buffer to hand back. */
    count_dropped();
}
