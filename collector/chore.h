/* Slow work with files, on a thread of its own, for a loop that must not wait for it. */
#ifndef COLLECTOR_CHORE_H
#define COLLECTOR_CHORE_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/error.h"

typedef int chore_work(void *context, struct error *err);

/* All zeroes is idle. The context is the thread's until chore_poll() has returned true. */
struct chore {
    pthread_t thread;
    chore_work *work;
    void *context;
    bool is_running, has_thread;
    atomic_bool is_done;
    int rc; /* of the last that ended, */
    struct error err;
};

/* If no thread can be had, the work is done at once. */
void chore_start(struct chore *chore, chore_work *work, void *context);

/* True once, when it has ended. */
bool chore_poll(struct chore *chore);

void chore_wait(struct chore *chore);

/* For a process that is about to end without waiting. True if it was running. */
bool chore_abandon(struct chore *chore);

#endif
