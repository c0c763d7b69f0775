#include "collector/chore.h"

static void *run(void *context)
{
    struct chore *chore = context;

    chore->rc = chore->work(chore->context, &chore->err);
    /* Relaxed: it is the join in chore_wait() that publishes the results. */
    atomic_store_explicit(&chore->is_done, true, memory_order_relaxed);
    return NULL;
}

void chore_start(struct chore *chore, chore_work *work, void *context)
{
    chore->work = work;
    chore->context = context;
    chore->is_running = true;
    atomic_store_explicit(&chore->is_done, false, memory_order_relaxed);
    chore->has_thread = pthread_create(&chore->thread, NULL, run, chore) == 0;
    if (!chore->has_thread)
        run(chore);
}

bool chore_poll(struct chore *chore)
{
    if (!chore->is_running || !atomic_load_explicit(&chore->is_done, memory_order_relaxed))
        return false;
    chore_wait(chore);
    return true;
}

void chore_wait(struct chore *chore)
{
    if (chore->has_thread)
        pthread_join(chore->thread, NULL);
    chore->is_running = chore->has_thread = false;
}

bool chore_abandon(struct chore *chore)
{
    if (chore->has_thread)
        pthread_detach(chore->thread);
    chore->has_thread = false;
    return chore->is_running;
}
