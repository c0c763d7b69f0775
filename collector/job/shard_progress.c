#include "collector/job/shard_progress.h"

#include "base/text.h"
#include "collector/job/job.h"

static Ct__Part own_part(const struct run *run)
{
    const struct job_progress *ledger = &run->ledger;
    Ct__Part part = CT__PART__INIT;

    part.id = run->whole.part;
    part.is_running = run->stage == CT__STAGE__STAGE_COLLECTING;
    part.attempt = ledger->attempt;
    part.size = ledger->size;
    part.ended_ranks = (uint32_t)ledger->ended_ranks;
    part.has_launcher = ledger->has_launcher;
    part.is_quiet = job_progress_is_quiet(ledger);
    part.transfers = ledger->transfers;
    part.deaths = ledger->deaths;
    return part;
}

/* The others may end the job on this, so a part is quiet only once all of it is on the disk. */
Ct__Part whole_describe_part(struct run *run)
{
    Ct__Part part = CT__PART__INIT;

    part.is_running = true;
    if (!run->is_loading) {
        part = own_part(run);
        part.is_quiet &= run_is_settled(run);
        part.silence_ns = clock_now_ns() - run->heard_ns;
        part.last_capture = MAX(run->captures.last_number, run->ledger.capture);
        part.ranks = (uint32_t)run->ledger.ranks.count;
        part.marks = (uint64_t *)claims_marks(&run->claims);
        part.n_marks = part.marks ? JOB_MARK_COUNT : 0;
        part.parts = run->whole.parts;
        part.n_parts = run->whole.is_complete ? run->options->shards.count : 0;
    }
    part.job = run->source.job;
    return part;
}

void shard_progress_begin_answer(struct shard_progress *whole, uint32_t shard)
{
    whole->shares[shard] = (struct share){0};
    whole->answered |= UINT64_C(1) << shard;
}

static bool is_of_another_job(const struct run *run, const Ct__Part *part)
{
    const struct job_progress *ledger = &run->ledger;
    const uint64_t *marks = claims_marks(&run->claims);

    if (!part->id || !run->whole.part || part->attempt != ledger->attempt)
        return false;
    if (marks && part->n_marks == JOB_MARK_COUNT && claims_marks_differ(marks, part->marks))
        return true;
    /* Launchers count attempts each for itself, so their ranks may be of different ones. */
    return !ledger->has_launcher && !part->has_launcher && ledger->size && part->size &&
           (ledger->size != part->size || ledger->ranks.count + part->ranks > ledger->size) &&
           !(marks && marks[JOB_MARK_LAUNCH]);
}

void shard_progress_take_part(struct run *run, uint32_t shard, const Ct__Part *part)
{
    const struct shard_list *shards = &run->options->shards;
    struct shard_progress *whole = &run->whole;
    struct share *share = &whole->shares[shard];

    if (is_of_another_job(run, part)) {
        if (whole->parts[shard] == part->id)
            whole->parts[shard] = 0;
    } else if (part->is_running) {
        *share = (struct share){*part, clock_now_ns() - CLAMP(part->silence_ns, 0, EVENT_MAX_NS)};
        share->part.job = NULL;
        share->part.parts = share->part.marks = NULL;
        whole->parts[shard] = part->id ? part->id : whole->parts[shard];
    } else if (whole->part && part->n_parts == shards->count &&
               part->parts[shards->own] == whole->part) {
        memcpy(whole->parts, part->parts, shards->count * sizeof(*part->parts));
        whole->was_completed = true;
    }
}

struct sum {
    struct totals totals;
    uint32_t attempt, size;
    uint64_t ended_ranks;
};

/* Each node's launcher counts its own restarts, as in the ledger. */
static void add_part(struct sum *sum, const Ct__Part *part)
{
    sum->totals.is_quiet &= part->is_quiet;
    sum->totals.transfers += part->transfers;
    sum->totals.deaths += part->deaths;
    if (part->attempt == sum->attempt)
        sum->size = MAX(sum->size, part->size);
    if (part->attempt == sum->attempt || part->has_launcher)
        sum->ended_ranks += part->ended_ranks;
}

struct totals shard_progress_totals(const struct run *run)
{
    const struct shard_progress *whole = &run->whole;
    size_t count = run->options->shards.count;
    Ct__Part own = own_part(run);
    struct sum sum = {{.is_quiet = true, .heard_ns = run->heard_ns}, .attempt = own.attempt};

    for (const struct share *share = whole->shares; share < whole->shares + count; share++)
        sum.attempt = MAX(sum.attempt, share->part.attempt);
    add_part(&sum, &own);
    for (const struct share *share = whole->shares; share < whole->shares + count; share++) {
        if (share->part.is_running) {
            add_part(&sum, &share->part);
            sum.totals.heard_ns = MAX(sum.totals.heard_ns, share->heard_ns);
        }
    }
    sum.totals.is_complete = (own.is_quiet && whole->was_completed) ||
                             (sum.totals.is_quiet && sum.size && sum.ended_ranks >= sum.size);
    sum.totals.awaits_unknown = sum.totals.is_quiet && run->ledger.latest && !sum.size &&
                                (size_t)__builtin_popcountll(whole->answered) + 1 >= count;
    return sum.totals;
}

Ct__Shard whole_describe_store(struct run *run)
{
    const struct shard_list *shards = &run->options->shards;
    struct shard_progress *whole = &run->whole;
    Ct__Shard shard = CT__SHARD__INIT;

    whole->parts[shards->own] = whole->part;
    shard.index = shards->own;
    shard.addresses = (char **)shards->addresses;
    shard.parts = whole->parts;
    shard.n_addresses = shard.n_parts = shards->count;
    shard.part = whole->part;
    shard.began_unix_ns = whole->began_unix_ns;
    shard.store = run->outputs.store.text;
    shard.reference_host = whole->reference_host;
    shard.answered = whole->has_ended ? whole->answered : 0;
    shard.has_ended = whole->has_ended;
    shard.is_complete = whole->is_complete;
    return shard;
}

void shard_progress_resume(struct shard_progress *whole, const Ct__Shard *told)
{
    whole->part = told->part;
    whole->began_unix_ns = told->began_unix_ns;
    for (size_t i = 0; i < MIN(told->n_parts, SHARDS_MAX); i++)
        whole->parts[i] = told->parts[i];
    whole->was_completed = told->is_complete;
}

void shard_progress_add_address(const struct run *run, struct buffer *out)
{
    const struct shard_list *shards = &run->options->shards;

    buffer_add_string(out, " --collector ");
    text_add_shell_word(out, shards->addresses[shards->own]);
}

void shard_progress_add_summary(const struct run *run, struct buffer *out)
{
    const struct shard_list *shards = &run->options->shards;
    const struct shard_progress *whole = &run->whole;
    size_t holders = 0;

    for (size_t i = 0; i < shards->count; i++) {
        holders += whole->parts[i] != 0;
        if (!whole->is_complete && i != shards->own && !(whole->answered >> i & 1))
            buffer_printf(out,
                          "warning: shard %zu (%s) does not answer; its nodes keep their events\n",
                          i, shards->addresses[i]);
    }
    buffer_printf(out,
                  "%s; the events are on %zu of %zu shards, and for the timeline, run: collector "
                  "download",
                  whole->is_complete ? "clustertrace: the job has ended"
                                     : "warning: some ranks have not reported their end",
                  holders, shards->count);
    /* A name that starts with a dash would read as an option. */
    if (run->source.job[0] == '-') {
        shard_progress_add_address(run, out);
        buffer_printf(out, " -- %s", run->source.job);
    } else {
        buffer_printf(out, " %s", run->source.job);
        shard_progress_add_address(run, out);
    }
    buffer_add_char(out, '\n');
}
