#include "base/process/background_thread.h"

static void *run(void *context)
{
    struct background_thread *task = context;

    task->rc = task->work(task->context, &task->err);
    /* Relaxed: it is the join in background_thread_wait() that publishes the results. */
    atomic_store_explicit(&task->is_done, true, memory_order_relaxed);
    return NULL;
}

void background_thread_start(struct background_thread *task, background_thread_work *work,
                             void *context)
{
    task->work = work;
    task->context = context;
    task->is_running = true;
    atomic_store_explicit(&task->is_done, false, memory_order_relaxed);
    task->has_thread = pthread_create(&task->thread, NULL, run, task) == 0;
    if (!task->has_thread)
        run(task);
}

bool background_thread_poll(struct background_thread *task)
{
    if (!task->is_running || !atomic_load_explicit(&task->is_done, memory_order_relaxed))
        return false;
    background_thread_wait(task);
    return true;
}

void background_thread_wait(struct background_thread *task)
{
    if (task->has_thread)
        pthread_join(task->thread, NULL);
    task->is_running = task->has_thread = false;
}

bool background_thread_abandon(struct background_thread *task)
{
    if (task->has_thread)
        pthread_detach(task->thread);
    task->has_thread = false;
    return task->is_running;
}
