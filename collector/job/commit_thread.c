#include "collector/job/commit_thread.h"

#include <pthread.h>
#include <stdlib.h>

struct commit_thread {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct store_commit *commit; /* NULL while it is idle */
    bool stopping;
};

static void carry_out(struct store_commit *commit)
{
    commit->rc = commit->frames.size ? segment_writer_append_frames(commit->writer, &commit->frames,
                                                                    &commit->end, &commit->err)
                                     : 0;
    if (commit->rc == 0 && commit->syncs)
        commit->rc = segment_writer_sync(commit->writer, &commit->err);
}

static void *thread_main(void *context)
{
    struct commit_thread *committer = context;

    pthread_mutex_lock(&committer->lock);
    while (!committer->stopping) {
        struct store_commit *commit = committer->commit;

        if (!commit) {
            pthread_cond_wait(&committer->changed, &committer->lock);
            continue;
        }
        pthread_mutex_unlock(&committer->lock);
        carry_out(commit);
        pthread_mutex_lock(&committer->lock);
        committer->commit = NULL;
        pthread_cond_signal(&committer->changed);
    }
    pthread_mutex_unlock(&committer->lock);
    return NULL;
}

struct commit_thread *commit_thread_create(void)
{
    struct commit_thread *committer = malloc(sizeof(*committer));

    if (!committer)
        return NULL;
    *committer = (struct commit_thread){.lock = PTHREAD_MUTEX_INITIALIZER,
                                        .changed = PTHREAD_COND_INITIALIZER};
    if (pthread_create(&committer->thread, NULL, thread_main, committer) == 0)
        return committer;
    free(committer);
    return NULL;
}

void commit_thread_destroy(struct commit_thread *committer)
{
    if (!committer)
        return;
    pthread_mutex_lock(&committer->lock);
    committer->stopping = true;
    pthread_cond_signal(&committer->changed);
    pthread_mutex_unlock(&committer->lock);
    pthread_join(committer->thread, NULL);
    free(committer);
}

void commit_thread_start(struct commit_thread *committer, struct store_commit *commit)
{
    pthread_mutex_lock(&committer->lock);
    committer->commit = commit;
    pthread_mutex_unlock(&committer->lock);
    pthread_cond_signal(&committer->changed);
}

bool commit_thread_is_done(struct commit_thread *committer)
{
    pthread_mutex_lock(&committer->lock);
    bool is_done = !committer->commit;
    pthread_mutex_unlock(&committer->lock);
    return is_done;
}

void commit_thread_wait(struct commit_thread *committer)
{
    pthread_mutex_lock(&committer->lock);
    while (committer->commit)
        pthread_cond_wait(&committer->changed, &committer->lock);
    pthread_mutex_unlock(&committer->lock);
}
