/* Runs slow, blocking work such as file I/O on its own thread, so that an event loop need not wait
 * for it. One thread owns each struct and calls these functions. */
#ifndef BASE_PROCESS_BACKGROUND_THREAD_H
#define BASE_PROCESS_BACKGROUND_THREAD_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/error.h"

typedef int background_thread_work(void *context, struct error *err);

/* All zeroes is idle. While the work runs, only the new thread may touch `context`. It returns to
 * the caller once background_thread_poll() is true, or after background_thread_wait(). */
struct background_thread {
    pthread_t thread;
    background_thread_work *work;
    void *context;
    bool is_running, has_thread;
    atomic_bool is_done;
    int rc; /* the result of the last work that ended */
    struct error err;
};

/* Starts the work. If no thread can be created, it does the work before it returns. */
void background_thread_start(struct background_thread *task, background_thread_work *work,
                             void *context);

/* Never blocks. Returns true once, when the work has ended; `rc` and `err` are then valid. */
bool background_thread_poll(struct background_thread *task);

/* Blocks until the work has ended. Does nothing if none is running. */
void background_thread_wait(struct background_thread *task);

/* Detaches the thread, for a process that is about to exit without waiting. Returns true if the
 * work was still running, in which case its context must not be freed. */
bool background_thread_abandon(struct background_thread *task);

#endif
