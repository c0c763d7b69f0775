/* The pool of sampling threads, and the queue that carries their samples to the node agent. No lock
 * is held during a reading, and the last thread to leave frees the pool, so a thread that is stuck
 * in a driver never blocks another. */
#ifndef AGENT_SAMPLE_THREADS_H
#define AGENT_SAMPLE_THREADS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define SAMPLE_NAME_BYTES 112

/* Receives collected samples and notes. The texts are valid only during the call. A value holds
 * from time_ns (on clock_now_ns()) until the next sample of the same name. Times rise within one
 * name, but not across names. */
struct sample_sink {
    void (*on_sample)(void *context, const char *name, int64_t time_ns, double value);
    void (*on_note)(void *context, const char *text);
    void *context;
};

/* Processes of the job. All zeroes is empty. */
struct job_pids {
    size_t count;
    int items[1024];
};

/* Does nothing if the process is listed already, or the list is full. */
void job_pids_add(struct job_pids *pids, int pid);

struct sampler_threads;

/* One thread of the pool. Only that thread may pass it to the worker_ functions. */
struct sampler;

/* The function that a sampling thread runs. The thread ends when it returns. */
typedef void sampler_thread_fn(struct sampler *worker, unsigned argument);

/* Creates an empty pool, whose threads take a round of readings every period_ns. NULL when out of
 * memory. */
struct sampler_threads *sampler_threads_create(int64_t period_ns);

/* Asks the threads to end, waits up to 100 ms for that, and gives up the pool. A stuck thread is
 * left behind, and cleans up if it returns. Accepts NULL. */
void sampler_threads_stop(struct sampler_threads *pool);

/* Starts a thread. A worker may call this too. */
bool sampler_threads_add(struct sampler_threads *pool, sampler_thread_fn *run, unsigned argument);

/* Passes the queued samples and notes to the sink, without waiting for a reading. If it is not
 * called often enough, the queue fills and drops samples, which a note reports. */
void sampler_threads_collect(struct sampler_threads *pool, const struct sample_sink *sink);

/* Tells the workers which processes are the job's. */
void sampler_threads_set_pids(struct sampler_threads *pool, const struct job_pids *pids);

/* Brings a worker's copy of those up to date. Returns whether it has changed. */
bool worker_update_pids(struct sampler *worker, struct job_pids *pids);

struct sampler_threads *worker_pool(const struct sampler *worker);

/* Sleeps until the next round. False once the worker is to end. */
bool worker_sleep(struct sampler *worker);

/* Queues a sample. False if the queue is full. */
bool worker_put(struct sampler *worker, const char *name, int64_t time_ns, double value);

/* Queues a note for the user, unless the same text was queued before. */
void worker_note(struct sampler *worker, const char *format, ...) PRINTF_LIKE(2);

/* Sets a watchdog: `note` is queued if the worker neither sleeps nor ends within limit_ns. */
void worker_watch(struct sampler *worker, int64_t limit_ns, const char *note);

#endif
