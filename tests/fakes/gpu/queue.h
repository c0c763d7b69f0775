/* The stand-in CUPTI's buffers: borrowed from the client, filled, and handed back on a thread of
 * their own. Thread-safe. */
#ifndef TESTS_FAKES_GPU_QUEUE_H
#define TESTS_FAKES_GPU_QUEUE_H

#include "tests/fakes/gpu/standin.h"

/* The stand-in exports only what libcupti does. */
#pragma GCC visibility push(hidden)

void queue_start(uint64_t (*now_ns)(void), void (*count)(int step));

/* Buffers that are out go back through the new callback, whoever lent them. */
void queue_set_callbacks(CUpti_BuffersCallbackRequestFunc request,
                         CUpti_BuffersCallbackCompleteFunc complete);

/* False if the client lends no buffer. A record of no kind ends its buffer. */
bool queue_add(const union standin_record *record);
void queue_finish_work(void);

/* Returns once the buffers that are due have been handed back. */
void queue_flush(bool forced);
void queue_await_flush(void);
bool queue_is_empty(void);

/* Hands back, on the calling thread, the buffers that a forked child inherited. */
void queue_deliver_in_child(void);

/* See deliver_now in struct standin_tool. One thread at a time may call it. */
int64_t queue_deliver_now(const union standin_record *records, size_t count);
bool queue_is_delivering_now(const uint8_t *bytes);

CUptiResult queue_next_record(uint8_t *bytes, size_t valid_bytes, CUpti_Activity **record);

#pragma GCC visibility pop

#endif
