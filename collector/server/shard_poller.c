#include "collector/server/shard_poller.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/text.h"
#include "collector/job/acks.h"
#include "proto/shards.h"

#define ASK_EVERY_NS (250 * NS_PER_MS)
#define TIMEOUT_MS 2000

/* While a job's last gpuagent may be waiting for the others' word. */
#define HURRY_EVERY_NS (25 * NS_PER_MS)
#define HURRY_FOR_NS NS_PER_S

/* Shards that start together need a moment. */
#define WARN_AFTER_NS (5 * NS_PER_S)

struct peer {
    struct shard_question question;
    struct shard_link link;
    struct background_thread chore;
    Ct__ShardsReply *reply;
    int64_t asked_ns;
    int64_t failing_ns; /* since when, or 0 */
    bool was_named;
};

struct shard_poller {
    const struct agent_rpc *intake;
    struct peer all[SHARDS_MAX];
};

int shard_poller_start(const struct agent_rpc *intake, struct shard_poller **out, struct error *err)
{
    struct shard_poller *peers = *out = calloc(1, sizeof(*peers));

    if (!peers)
        return error_no_memory(err);
    peers->intake = intake;
    for (size_t i = 0; i < intake->shards->count; i++)
        peers->all[i].question =
            (struct shard_question){intake->shards->addresses[i], intake->token, true, TIMEOUT_MS};
    return 0;
}

void shard_poller_stop(struct shard_poller *peers)
{
    if (!peers)
        return;
    for (struct peer *peer = peers->all; peer < peers->all + SHARDS_MAX; peer++) {
        background_thread_wait(&peer->chore);
        shard_link_close(&peer->link);
        message_free(peer->reply);
    }
    free(peers);
}

static int ask(void *context, struct error *err)
{
    struct peer *peer = context;

    return shard_ask(&peer->link, &peer->question, &peer->reply, err);
}

static bool is_running(const struct run *run)
{
    return !run->is_loading && run->stage == CT__STAGE__STAGE_COLLECTING;
}

static void take_answer(struct shard_poller *peers, uint32_t shard, const Ct__ShardsReply *reply)
{
    const struct agent_rpc *intake = peers->intake;

    for (struct run **each = intake->runs.items; each < ARRAY_END(intake->runs); each++) {
        struct run *run = *each;

        if (!is_running(run))
            continue;
        shard_progress_begin_answer(&run->whole, shard);
        if (shard == 0)
            text_copy(run->whole.reference_host, HOST_NAME_BYTES, reply->host);
        for (size_t i = 0; i < reply->n_parts; i++) {
            if (!strcmp(reply->parts[i]->job, run->source.job))
                shard_progress_take_part(run, shard, reply->parts[i]);
        }
        /* A rank 0 that has ended waits to hear whether the others have. */
        if (run->ledger.of_rank_0 && run->ledger.of_rank_0->idle)
            acks_send(run->ledger.of_rank_0);
    }
}

static void take_failure(struct shard_poller *peers, uint32_t shard)
{
    const struct agent_rpc *intake = peers->intake;
    struct peer *peer = &peers->all[shard];

    for (struct run **run = intake->runs.items; run < ARRAY_END(intake->runs); run++) {
        if (is_running(*run))
            (*run)->whole.answered &= ~(UINT64_C(1) << shard);
    }
    peer->failing_ns = peer->failing_ns ? peer->failing_ns : clock_now_ns();
    if (peer->was_named ||
        (peer->chore.rc != -EINVAL && clock_now_ns() - peer->failing_ns < WARN_AFTER_NS))
        return;
    log_warning("cannot ask shard %u at %s: %s; until then jobs end only after --lost-after", shard,
                peer->question.address, peer->chore.err.message);
    peer->was_named = true;
}

static void finish_asking(struct shard_poller *peers, uint32_t shard)
{
    struct peer *peer = &peers->all[shard];
    size_t count = peers->intake->shards->count;

    if (peer->reply && (peer->reply->index != shard || peer->reply->n_addresses != count))
        peer->chore.rc = error_set(&peer->chore.err, -EINVAL,
                                   "it is shard %u of %zu; give all shards the same --shards",
                                   peer->reply->index, peer->reply->n_addresses);
    if (peer->chore.rc < 0 || !peer->reply) {
        take_failure(peers, shard);
    } else {
        take_answer(peers, shard, peer->reply);
        if (peer->was_named)
            log_progress("shard %u answers again", shard);
        peer->failing_ns = peer->was_named = 0;
    }
    message_free(peer->reply);
    peer->reply = NULL;
}

/* Between two questions; INT64_MAX while there is no job. */
static int64_t pause_ns(const struct agent_rpc *intake, int64_t now_ns)
{
    int64_t least_ns = INT64_MAX;

    for (struct run **run = intake->runs.items; run < ARRAY_END(intake->runs); run++) {
        if (!is_running(*run))
            continue;
        if (job_progress_is_quiet(&(*run)->ledger) && now_ns - (*run)->heard_ns < HURRY_FOR_NS)
            return HURRY_EVERY_NS;
        least_ns = ASK_EVERY_NS;
    }
    return least_ns;
}

void shard_poller_tend(struct shard_poller *peers)
{
    const struct shard_list *shards = peers->intake->shards;
    int64_t now_ns = clock_now_ns(), every_ns = pause_ns(peers->intake, now_ns);

    for (uint32_t shard = 0; shard < shards->count; shard++) {
        struct peer *peer = &peers->all[shard];

        if (background_thread_poll(&peer->chore))
            finish_asking(peers, shard);
        if (shard != shards->own && !peer->chore.is_running && now_ns - peer->asked_ns > every_ns) {
            peer->asked_ns = now_ns;
            background_thread_start(&peer->chore, ask, peer);
        }
    }
}
