#include "collector/job/shard_progress.h"

#include "base/text.h"
#include "collector/job/job.h"

static Ct__Part own_part(const struct job *job)
{
    const struct job_progress *progress = &job->progress;
    Ct__Part part = CT__PART__INIT;

    part.id = job->sharding.part;
    part.is_running = job->stage == CT__STAGE__STAGE_COLLECTING;
    part.attempt = progress->attempt;
    part.size = progress->size;
    part.ended_ranks = (uint32_t)progress->ended_ranks;
    part.has_launcher = progress->has_launcher;
    part.is_quiet = job_progress_is_quiet(progress);
    part.transfers = progress->transfers;
    part.deaths = progress->deaths;
    return part;
}

/* The other shards may end the job on this report, so the part counts as quiet only once all of it
 * is on disk. */
Ct__Part shard_progress_describe_part(struct job *job)
{
    Ct__Part part = CT__PART__INIT;

    part.is_running = true;
    if (!job->is_loading) {
        part = own_part(job);
        part.is_quiet &= job_is_settled(job);
        part.silence_ns = clock_now_ns() - job->heard_ns;
        part.last_capture = MAX(job->captures.last_number, job->progress.capture);
        part.ranks = (uint32_t)job->progress.ranks.count;
        part.marks = (uint64_t *)claims_marks(&job->claims);
        part.n_marks = part.marks ? JOB_MARK_COUNT : 0;
        part.parts = job->sharding.parts;
        part.n_parts = job->sharding.is_complete ? job->options->shards.count : 0;
    }
    part.job = job->source.job;
    return part;
}

/* Whether the part has this job's name, but belongs to another run. */
static bool is_of_another_job(const struct job *job, const Ct__Part *part)
{
    const struct job_progress *progress = &job->progress;
    const uint64_t *marks = claims_marks(&job->claims);

    if (!part->id || !job->sharding.part || part->attempt != progress->attempt)
        return false;
    if (marks && part->n_marks == JOB_MARK_COUNT && claims_marks_differ(marks, part->marks))
        return true;
    /* Each launcher counts its own attempts, so under launchers the sizes and ranks prove
     * nothing. */
    return !progress->has_launcher && !part->has_launcher && progress->size && part->size &&
           (progress->size != part->size || progress->ranks.count + part->ranks > progress->size) &&
           !(marks && marks[JOB_MARK_LAUNCH]);
}

void shard_progress_take_part(struct job *job, uint32_t shard, const Ct__Part *part)
{
    const struct shard_list *shards = &job->options->shards;
    struct shard_progress *sharding = &job->sharding;
    struct shard_state *state = &sharding->states[shard];

    if (is_of_another_job(job, part)) {
        if (sharding->parts[shard] == part->id)
            sharding->parts[shard] = 0;
    } else if (part->is_running) {
        *state =
            (struct shard_state){*part, clock_now_ns() - CLAMP(part->silence_ns, 0, EVENT_MAX_NS)};
        state->part.job = NULL;
        state->part.parts = state->part.marks = NULL;
        sharding->parts[shard] = part->id ? part->id : sharding->parts[shard];
    } else if (sharding->part && part->n_parts == shards->count &&
               part->parts[shards->own] == sharding->part) {
        memcpy(sharding->parts, part->parts, shards->count * sizeof(*part->parts));
        sharding->was_completed = true;
    }
}

struct parts_sum {
    struct job_totals totals;
    uint32_t attempt, size;
    uint64_t ended_ranks;
};

/* Each node's launcher counts its own restarts, so its ended ranks count in any attempt, as in
 * job_progress.c. */
static void add_part(struct parts_sum *sum, const Ct__Part *part)
{
    sum->totals.is_quiet &= part->is_quiet;
    sum->totals.transfers += part->transfers;
    sum->totals.deaths += part->deaths;
    if (part->attempt == sum->attempt)
        sum->size = MAX(sum->size, part->size);
    if (part->attempt == sum->attempt || part->has_launcher)
        sum->ended_ranks += part->ended_ranks;
}

struct job_totals shard_progress_totals(const struct job *job)
{
    const struct shard_progress *sharding = &job->sharding;
    size_t count = job->options->shards.count;
    Ct__Part own = own_part(job);
    struct parts_sum sum = {{.is_quiet = true, .heard_ns = job->heard_ns}, .attempt = own.attempt};

    for (const struct shard_state *state = sharding->states; state < sharding->states + count;
         state++)
        sum.attempt = MAX(sum.attempt, state->part.attempt);
    add_part(&sum, &own);
    for (const struct shard_state *state = sharding->states; state < sharding->states + count;
         state++) {
        if (state->part.is_running) {
            add_part(&sum, &state->part);
            sum.totals.heard_ns = MAX(sum.totals.heard_ns, state->heard_ns);
        }
    }
    sum.totals.is_complete = (own.is_quiet && sharding->was_completed) ||
                             (sum.totals.is_quiet && sum.size && sum.ended_ranks >= sum.size);
    sum.totals.awaits_unknown = sum.totals.is_quiet && job->progress.latest && !sum.size &&
                                (size_t)__builtin_popcountll(sharding->answered) + 1 >= count;
    return sum.totals;
}

Ct__Shard shard_progress_describe_store(struct job *job)
{
    const struct shard_list *shards = &job->options->shards;
    struct shard_progress *sharding = &job->sharding;
    Ct__Shard shard = CT__SHARD__INIT;

    sharding->parts[shards->own] = sharding->part;
    shard.index = shards->own;
    shard.addresses = (char **)shards->addresses;
    shard.parts = sharding->parts;
    shard.n_addresses = shard.n_parts = shards->count;
    shard.part = sharding->part;
    shard.began_unix_ns = sharding->began_unix_ns;
    shard.store = job->outputs.store.text;
    shard.reference_host = sharding->reference_host;
    shard.answered = sharding->has_ended ? sharding->answered : 0;
    shard.has_ended = sharding->has_ended;
    shard.is_complete = sharding->is_complete;
    return shard;
}

void shard_progress_resume(struct shard_progress *sharding, const Ct__Shard *saved)
{
    sharding->part = saved->part;
    sharding->began_unix_ns = saved->began_unix_ns;
    for (size_t i = 0; i < MIN(saved->n_parts, SHARDS_MAX); i++)
        sharding->parts[i] = saved->parts[i];
    sharding->was_completed = saved->is_complete;
}

void shard_progress_add_address(const struct job *job, struct buffer *out)
{
    const struct shard_list *shards = &job->options->shards;

    buffer_add_string(out, " --collector ");
    text_add_shell_word(out, shards->addresses[shards->own]);
}

void shard_progress_add_summary(const struct job *job, struct buffer *out)
{
    const struct shard_list *shards = &job->options->shards;
    const struct shard_progress *sharding = &job->sharding;
    size_t holders = 0;

    for (size_t i = 0; i < shards->count; i++) {
        holders += sharding->parts[i] != 0;
        if (!sharding->is_complete && i != shards->own && !(sharding->answered >> i & 1))
            buffer_printf(out,
                          "warning: shard %zu (%s) does not answer; its nodes keep their events\n",
                          i, shards->addresses[i]);
    }
    buffer_printf(out,
                  "%s; the events are on %zu of %zu shards, and for the timeline, run: collector "
                  "download",
                  sharding->is_complete ? "clustertrace: the job has ended"
                                        : "warning: some ranks have not reported their end",
                  holders, shards->count);
    /* A name that starts with a dash would read as an option. */
    if (job->source.job[0] == '-') {
        shard_progress_add_address(job, out);
        buffer_printf(out, " -- %s", job->source.job);
    } else {
        buffer_printf(out, " %s", job->source.job);
        shard_progress_add_address(job, out);
    }
    buffer_add_char(out, '\n');
}
