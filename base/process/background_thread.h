/* Slow work with files, on a thread of its own, for a loop that must not wait for it. */
#ifndef BASE_PROCESS_BACKGROUND_THREAD_H
#define BASE_PROCESS_BACKGROUND_THREAD_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/error.h"

typedef int background_thread_work(void *context, struct error *err);

/* All zeroes is idle. The context is the thread's until background_thread_poll() has returned true.
 */
struct background_thread {
    pthread_t thread;
    background_thread_work *work;
    void *context;
    bool is_running, has_thread;
    atomic_bool is_done;
    int rc; /* of the last that ended, */
    struct error err;
};

/* If no thread can be had, the work is done at once. */
void background_thread_start(struct background_thread *task, background_thread_work *work,
                             void *context);

/* True once, when it has ended. */
bool background_thread_poll(struct background_thread *task);

void background_thread_wait(struct background_thread *task);

/* For a process that is about to end without waiting. True if it was running. */
bool background_thread_abandon(struct background_thread *task);

#endif
