#include "collector/job/job_progress.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/text.h"
#include "store/event.h"

/* Keeps sums of a peer's counts from overflowing. */
#define MAX_COUNT (UINT64_C(1) << 40)

struct job_rank {
    uint64_t first_member; /* whose exit status decides whether the rank failed */
    size_t running;
    bool has_ended, has_failed;
};

/* A launched command or a process that has not ended. */
struct job_member {
    bool is_launcher;
    bool is_counted; /* in `running` of this rank and attempt */
    uint32_t rank, attempt;
    uint64_t lost, total_events;
};

static void free_values(struct map *map)
{
    map_free_with_values(map);
}

void job_progress_free(struct job_progress *progress)
{
    free_values(&progress->streams);
    free_values(&progress->ranks);
    free_values(&progress->members);
    *progress = (struct job_progress){0};
}

int job_progress_add_stream(struct job_progress *progress, uint64_t id, struct job_stream **out,
                            struct error *err)
{
    if ((*out = map_pointer(&progress->streams, id)))
        return 0;
    if (progress->streams.count >= JOB_PROGRESS_MAX_STREAMS)
        return error_set(err, -EINVAL, "it takes at most %d node agents for one job",
                         JOB_PROGRESS_MAX_STREAMS);
    if (!(*out = map_find_or_add(&progress->streams, id, sizeof(**out))))
        return error_no_memory(err);
    (*out)->id = id;
    progress->busy_streams++;
    return 0;
}

static bool is_from_agent(const Ct__Batch *batch)
{
    return batch->origin == CT__ORIGIN__ORIGIN_AGENT ||
           batch->origin == CT__ORIGIN__ORIGIN_IDLE_AGENT;
}

int job_progress_check(const struct job_progress *progress, const Ct__Batch *batch,
                       struct error *err)
{
    size_t members = progress->members.count;

    for (size_t i = 0; i < batch->n_launches; i++)
        members += !map_find(&progress->members, batch->launches[i]->id);
    for (size_t i = 0; i < batch->n_processes; i++)
        members += !map_find(&progress->members, batch->processes[i]->id);
    if (!is_from_agent(batch) || batch->shard)
        return error_set(err, -EINVAL, "it takes batches only from node agents");
    if (strlen(batch->host) >= HOST_NAME_BYTES)
        return error_set(err, -EINVAL, "it takes host names of at most %d bytes",
                         HOST_NAME_BYTES - 1);
    if (members > JOB_PROGRESS_MAX_MEMBERS)
        return error_set(err, -EINVAL, "it takes at most %d running processes for one job",
                         JOB_PROGRESS_MAX_MEMBERS);
    return 0;
}

/* Each torchrun counts its own restarts, so a node that joins late reports attempt 0 for what the
 * others call a later attempt. If its ranks end before that attempt is heard of, they never report
 * again. So ranks that succeeded in a job of the same size still count as ended, until they rejoin.
 */
static void start_attempt(struct job_progress *progress, uint32_t attempt, uint32_t size)
{
    bool may_be_same_attempt =
        progress->has_launcher && size == progress->size && !progress->failed_ranks;
    struct map ended = {0};

    MAP_EACH (slot, &progress->ranks) {
        struct job_rank *rank = slot->pointer;
        struct map_slot *kept =
            may_be_same_attempt && rank->has_ended ? map_insert(&ended, slot->key) : NULL;

        if (kept)
            kept->pointer = rank;
        else
            free(rank);
    }
    map_free(&progress->ranks);
    progress->ranks = ended;
    progress->ended_ranks = ended.count;
    progress->size = progress->failed_ranks = 0;
    progress->attempt = attempt;
}

/* Takes in the attempt and world size that a rank reports. */
static void announce(struct job_progress *progress, uint32_t attempt, uint32_t size)
{
    if (attempt > progress->attempt)
        start_attempt(progress, attempt, size);
    if (attempt == progress->attempt)
        progress->size = MAX(progress->size, size);
}

/* The rank whose `running` includes the member, or NULL. */
static struct job_rank *rank_of(const struct job_progress *progress,
                                const struct job_member *member)
{
    return member->is_counted && member->attempt == progress->attempt
               ? map_pointer(&progress->ranks, member->rank)
               : NULL;
}

/* Takes a member out of its rank, when it turns out to be a launcher or to have another rank. */
static void leave_rank(struct job_progress *progress, struct job_member *member)
{
    struct job_rank *rank = rank_of(progress, member);

    member->is_counted = false;
    if (!rank || --rank->running)
        return;
    progress->failed_ranks -= rank->has_failed;
    free(rank);
    map_delete(&progress->ranks, member->rank);
}

static bool join_rank(struct job_progress *progress, struct job_member *member, uint64_t id,
                      uint32_t number)
{
    if (rank_of(progress, member) && member->rank == number)
        return true;
    leave_rank(progress, member);
    struct job_rank *rank = map_find_or_add(&progress->ranks, number, sizeof(*rank));

    if (!rank)
        return false;
    progress->ended_ranks -= rank->has_ended;
    progress->failed_ranks -= rank->has_failed;
    rank->has_ended = rank->has_failed = false;
    if (!rank->running++)
        rank->first_member = id;
    member->is_counted = true;
    member->rank = number;
    member->attempt = progress->attempt;
    return true;
}

static void end_member(struct job_progress *progress, struct job_member *member, uint64_t id,
                       bool failed)
{
    struct job_rank *rank = rank_of(progress, member);

    if (rank) {
        rank->has_ended = !--rank->running;
        progress->ended_ranks += rank->has_ended;
        if (failed && rank->first_member == id) {
            progress->deaths++;
            progress->failed_ranks += !rank->has_failed;
            rank->has_failed = true;
        }
    }
    progress->running_launchers -= member->is_launcher;
    map_delete(&progress->members, id);
    free(member);
}

static bool record_launch(struct job_progress *progress, const Ct__Launch *launch)
{
    struct job_member *member = map_find_or_add(&progress->members, launch->id, sizeof(*member));

    if (!member)
        return false;
    if (launch->is_launcher && !member->is_launcher) {
        leave_rank(progress, member);
        member->is_launcher = progress->has_launcher = true;
        progress->running_launchers++;
    }
    if (!member->is_launcher) {
        announce(progress, launch->attempt, launch->size);
        if (launch->attempt == progress->attempt &&
            !join_rank(progress, member, launch->id, launch->rank))
            return false;
    }
    if (launch->rank == 0 && (!member->is_launcher || !progress->of_rank_0))
        progress->of_rank_0 = progress->latest;
    return true;
}

static void count_lost(struct job_progress *progress, uint64_t events)
{
    progress->latest->lost += MIN(events, MAX_COUNT);
}

/* Each node's launcher counts its own restarts, so a process of an earlier attempt counts too. If
 * it really is of an earlier one, its launcher keeps the job from ending. */
static bool record_process(struct job_progress *progress, const Ct__Process *process)
{
    const struct job_member *launch = map_pointer(&progress->members, process->launch);
    struct job_member *member = map_find_or_add(&progress->members, process->id, sizeof(*member));

    if (!member)
        return false;
    progress->transfers += MIN(process->transfers, MAX_COUNT);
    count_lost(progress, process->lost - MIN(member->lost, process->lost));
    /* Events of batches that never arrived show as a jump in the total. */
    if (!process->is_host && process->total_events > member->total_events + process->events)
        count_lost(progress, process->total_events - member->total_events - process->events);
    member->total_events = MAX(member->total_events + process->events, process->total_events);
    member->lost = MAX(member->lost, process->lost);
    if (process->rank < 0 || process->is_host ||
        !(launch ? launch->is_launcher : progress->has_launcher))
        return true;
    announce(progress, process->attempt, process->size);
    if (process->rank == 0)
        progress->of_rank_0 = progress->latest;
    return join_rank(progress, member, process->id, (uint32_t)process->rank);
}

/* A member has failed unless it exited with status 0. */
static void record_end(struct job_progress *progress, uint64_t id, Ct__End end, uint32_t code)
{
    struct job_member *member =
        end == CT__END__END_NONE ? NULL : map_pointer(&progress->members, id);

    if (member)
        end_member(progress, member, id, end != CT__END__END_EXIT || code);
}

/* Ends come last, so that a rank whose processes come and go in one batch stays one rank. */
static bool record_members(struct job_progress *progress, const Ct__Batch *batch)
{
    bool done = true;

    for (size_t i = 0; i < batch->n_launches && done; i++)
        done = record_launch(progress, batch->launches[i]);
    for (size_t i = 0; i < batch->n_processes && done; i++)
        done = record_process(progress, batch->processes[i]);
    for (size_t i = 0; i < batch->n_processes; i++) {
        const Ct__Process *process = batch->processes[i];
        record_end(progress, process->id, process->end, process->has_code ? process->code : 0);
    }
    for (size_t i = 0; i < batch->n_launches; i++) {
        const Ct__Launch *launch = batch->launches[i];
        record_end(progress, launch->id, launch->end, launch->code);
    }
    return done;
}

/* The times in a batch are delta-encoded, hence the running sum. */
static void record_pings(struct job_stream *stream, const Ct__Pings *pings)
{
    uint64_t trip_ns = 0, shortest_ns = EVENT_MAX_NS;

    for (size_t i = 0; i < pings->n_sent_ns; i++) {
        trip_ns += (uint64_t)pings->returned_ns[i] - (uint64_t)pings->sent_ns[i] -
                   ((uint64_t)pings->answered_ns[i] - (uint64_t)pings->received_ns[i]);
        shortest_ns = MIN(shortest_ns, trip_ns);
    }
    if (shortest_ns < EVENT_MAX_NS)
        stream->clock_error_ns = (int64_t)shortest_ns / 2 + 1;
}

int job_progress_record(struct job_progress *progress, const Ct__Batch *batch, struct error *err)
{
    struct job_stream *stream = NULL;
    bool idle = batch->origin == CT__ORIGIN__ORIGIN_IDLE_AGENT;
    int rc =
        is_from_agent(batch) ? job_progress_add_stream(progress, batch->stream, &stream, err) : 0;

    if (!stream)
        return rc;
    stream->stored = MAX(stream->stored, batch->number);
    if (batch->number <= stream->recorded)
        return 0;
    stream->recorded = batch->number;
    progress->busy_streams = progress->busy_streams + stream->idle - idle;
    stream->idle = idle;
    stream->clock = batch->clock;
    progress->latest = stream;
    text_copy(stream->host, sizeof(stream->host), batch->host);
    for (size_t i = 0; i < batch->n_pings; i++)
        record_pings(stream, batch->pings[i]);
    for (size_t i = 0; i < batch->n_windows; i++)
        progress->capture = MAX(progress->capture, batch->windows[i]->capture);
    for (size_t i = 0; i < batch->n_gaps; i++) {
        if (batch->gaps[i]->cause == CT__GAP_CAUSE__GAP_SPOOL_FULL ||
            batch->gaps[i]->cause == CT__GAP_CAUSE__GAP_NOT_KEPT)
            count_lost(progress, batch->gaps[i]->events);
    }
    for (size_t i = 0; i < batch->n_processes; i++)
        stream->events +=
            batch->processes[i]->is_host ? 0 : MIN(batch->processes[i]->events, MAX_COUNT);
    return batch->is_recalled || record_members(progress, batch) ? 0 : error_no_memory(err);
}

bool job_progress_has_failed(const struct job_progress *progress, uint32_t attempt, uint32_t rank)
{
    const struct job_rank *known = map_pointer(&progress->ranks, rank);

    return known && known->has_failed && attempt == progress->attempt;
}

bool job_progress_is_quiet(const struct job_progress *progress)
{
    return !progress->busy_streams && !progress->running_launchers;
}
