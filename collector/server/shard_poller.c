#include "collector/server/shard_poller.h"

#include "base/log.h"
#include "base/text.h"
#include "collector/job/acks.h"

#define ASK_EVERY_NS (250 * NS_PER_MS)
#define TIMEOUT_MS 2000

/* Poll faster just after a job has gone quiet here, since its last gpuagent may be waiting to hear
 * that the other shards are done too. */
#define HURRY_EVERY_NS (25 * NS_PER_MS)
#define HURRY_FOR_NS NS_PER_S

/* Shards that start together need a moment before they answer. */
#define WARN_AFTER_NS (5 * NS_PER_S)

void shard_poller_close(struct shard_poller *poller)
{
    for (struct polled_shard *peer = poller->all; peer < poller->all + SHARDS_MAX; peer++) {
        background_thread_wait(&peer->thread);
        locate_close(&peer->link);
        message_free(peer->reply);
    }
}

static int ask(void *context, struct error *err)
{
    struct polled_shard *peer = context;

    return shard_ask(&peer->link, &peer->request, &peer->reply, err);
}

static void take_reply(struct shard_poller *poller, uint32_t shard, const Ct__ShardsReply *reply)
{
    const struct server *server = poller->server;

    for (struct job **each = server->jobs.items; each < ARRAY_END(server->jobs); each++) {
        struct job *job = *each;

        if (!job_is_collecting(job))
            continue;
        job->sharding.states[shard] = (struct shard_state){0};
        job->sharding.answered |= UINT64_C(1) << shard;
        if (shard == 0)
            text_copy(job->sharding.reference_host, HOST_NAME_BYTES, reply->host);
        for (size_t i = 0; i < reply->n_parts; i++) {
            if (!strcmp(reply->parts[i]->job, job->source.job))
                shard_progress_take_part(job, shard, reply->parts[i]);
        }
        /* If rank 0 has ended, its agent is waiting to hear whether the other ranks have. */
        if (job->progress.of_rank_0 && job->progress.of_rank_0->idle)
            acks_send(job->progress.of_rank_0);
    }
}

static void take_failure(struct shard_poller *poller, uint32_t shard)
{
    const struct server *server = poller->server;
    struct polled_shard *peer = &poller->all[shard];

    for (struct job **job = server->jobs.items; job < ARRAY_END(server->jobs); job++) {
        if (job_is_collecting(*job))
            (*job)->sharding.answered &= ~(UINT64_C(1) << shard);
    }
    peer->failing_ns = peer->failing_ns ? peer->failing_ns : clock_now_ns();
    if (peer->has_warned ||
        (peer->thread.rc != -EINVAL && clock_now_ns() - peer->failing_ns < WARN_AFTER_NS))
        return;
    log_warning("cannot ask shard %u at %s: %s; until then jobs end only after --lost-after", shard,
                peer->request.address, peer->thread.err.message);
    peer->has_warned = true;
}

static void finish_asking(struct shard_poller *poller, uint32_t shard)
{
    struct polled_shard *peer = &poller->all[shard];
    size_t count = poller->server->options->shards.count;

    if (peer->reply && (peer->reply->index != shard || peer->reply->n_addresses != count))
        peer->thread.rc = error_set(&peer->thread.err, -EINVAL,
                                    "it is shard %u of %zu; give all shards the same --shards",
                                    peer->reply->index, peer->reply->n_addresses);
    if (peer->thread.rc < 0 || !peer->reply) {
        take_failure(poller, shard);
    } else {
        take_reply(poller, shard, peer->reply);
        if (peer->has_warned)
            log_progress("shard %u answers again", shard);
        peer->failing_ns = peer->has_warned = 0;
    }
    message_free(peer->reply);
    peer->reply = NULL;
}

/* The time between two requests to one shard; INT64_MAX while there is no job. */
static int64_t pause_ns(const struct server *server, int64_t now_ns)
{
    int64_t least_ns = INT64_MAX;

    for (struct job **job = server->jobs.items; job < ARRAY_END(server->jobs); job++) {
        if (!job_is_collecting(*job))
            continue;
        if (job_progress_is_quiet(&(*job)->progress) && now_ns - (*job)->heard_ns < HURRY_FOR_NS)
            return HURRY_EVERY_NS;
        least_ns = ASK_EVERY_NS;
    }
    return least_ns;
}

void shard_poller_poll(struct shard_poller *poller)
{
    const struct shard_list *shards = &poller->server->options->shards;
    int64_t now_ns = clock_now_ns(), every_ns = pause_ns(poller->server, now_ns);

    for (uint32_t shard = 0; shard < shards->count; shard++) {
        struct polled_shard *peer = &poller->all[shard];

        if (background_thread_poll(&peer->thread))
            finish_asking(poller, shard);
        if (shard != shards->own && !peer->thread.is_running &&
            now_ns - peer->asked_ns > every_ns) {
            peer->asked_ns = now_ns;
            peer->request = (struct shard_request){shards->addresses[shard],
                                                   poller->server->contact.token, true, TIMEOUT_MS};
            background_thread_start(&peer->thread, ask, peer);
        }
    }
}
