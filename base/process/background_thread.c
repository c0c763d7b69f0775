#include "base/process/background_thread.h"

static void *run(void *context)
{
    struct background_thread *chore = context;

    chore->rc = chore->work(chore->context, &chore->err);
    /* Relaxed: it is the join in background_thread_wait() that publishes the results. */
    atomic_store_explicit(&chore->is_done, true, memory_order_relaxed);
    return NULL;
}

void background_thread_start(struct background_thread *chore, background_thread_work *work,
                             void *context)
{
    chore->work = work;
    chore->context = context;
    chore->is_running = true;
    atomic_store_explicit(&chore->is_done, false, memory_order_relaxed);
    chore->has_thread = pthread_create(&chore->thread, NULL, run, chore) == 0;
    if (!chore->has_thread)
        run(chore);
}

bool background_thread_poll(struct background_thread *chore)
{
    if (!chore->is_running || !atomic_load_explicit(&chore->is_done, memory_order_relaxed))
        return false;
    background_thread_wait(chore);
    return true;
}

void background_thread_wait(struct background_thread *chore)
{
    if (chore->has_thread)
        pthread_join(chore->thread, NULL);
    chore->is_running = chore->has_thread = false;
}

bool background_thread_abandon(struct background_thread *chore)
{
    if (chore->has_thread)
        pthread_detach(chore->thread);
    chore->has_thread = false;
    return chore->is_running;
}
