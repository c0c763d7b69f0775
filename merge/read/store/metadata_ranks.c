/* Decides which processes are which rank, and how each rank ended. Normally a rank is the command
 * that gpuagent ran, with all its processes. If those processes report other ranks than the
 * command's, the command is only a launcher, and they are the ranks. */
#include <assert.h>
#include <signal.h>
#include <stdlib.h>

#include "base/file.h"
#include "merge/read/store/metadata.h"

/* A script that fails because its child did ends within this time of the child. */
#define ENDS_WITH_CHILD_NS (5 * NS_PER_S)

static void find_launchers(struct metadata *meta)
{
    MAP_EACH (slot, &meta->launches) {
        struct meta_launch *launch = slot->pointer;

        launch->is_launcher = launch->info.is_launcher;
    }
    MAP_EACH (slot, &meta->processes) {
        const struct meta_process *process = slot->pointer;
        struct meta_launch *launch = launch_of(meta, process);

        if (!launch || process->info.rank < 0)
            continue;
        launch->has_ranks = true;
        launch->is_launcher |= (uint32_t)process->info.rank != launch->info.rank;
    }
}

static int64_t latest_attempt(const struct metadata *meta)
{
    int64_t latest = 0;

    MAP_EACH (slot, &meta->launches)
        latest = MAX(latest, ((const struct meta_launch *)slot->pointer)->info.attempt);
    MAP_EACH (slot, &meta->processes)
        latest = MAX(latest, ((const struct meta_process *)slot->pointer)->info.attempt);
    return latest;
}

static enum rank_end end_of(const struct metadata *meta, const struct meta_stream *stream,
                            Ct__End end)
{
    if (end == CT__END__END_NONE)
        return meta->gave_up || stream->was_given_up ? RANK_LOST : RANK_RUNNING;
    if (end == CT__END__END_EXIT)
        return RANK_EXIT;
    return end == CT__END__END_SIGNAL ? RANK_SIGNAL : RANK_UNKNOWN;
}

/* Adds a rank, and those up to the world size. Until number_hosts(), its `host` is a name id. */
static struct rank *add_rank(struct metadata *meta, int64_t number, uint32_t size,
                             const struct meta_stream *stream)
{
    trace_rank(meta->trace, (int64_t)size - 1);
    struct rank *rank = trace_rank(meta->trace, number);

    if (rank)
        rank->host = (int)stream->clock->host;
    return rank;
}

static int compare_processes(const void *left, const void *right)
{
    const struct meta_process *a = *(void *const *)left, *b = *(void *const *)right;

    if (a->rank != b->rank)
        return COMPARE(a->rank, b->rank);
    return a->info.first_ns != b->info.first_ns ? COMPARE(a->info.first_ns, b->info.first_ns)
                                                : COMPARE(a->info.id, b->info.id);
}

static bool is_older(const Ct__Process *a, const Ct__Process *b)
{
    if ((a->rank < 0) != (b->rank < 0))
        return a->rank >= 0;
    return a->started_ns < b->started_ns;
}

/* Returns the process whose exit is the rank's: the oldest, or what that has become through
 * exec. */
static struct meta_process *find_head(struct meta_process *const *processes, size_t count)
{
    struct meta_process *head = processes[0];

    for (size_t i = 1; i < count; i++)
        head = is_older(&processes[i]->info, &head->info) ? processes[i] : head;
    for (size_t i = 0; i < count; i++) {
        if (processes[i]->info.pid == head->info.pid && is_older(&head->info, &processes[i]->info))
            head = processes[i];
    }
    return head;
}

static void number_processes(struct meta_process *const *processes, size_t count)
{
    uint32_t with_events = 0, ordinal = 0;

    for (size_t i = 0; i < count; i++)
        with_events += processes[i]->info.rows > 0;
    for (size_t i = 0; i < count && with_events > 1; i++)
        processes[i]->ordinal = processes[i]->info.rows ? ++ordinal : 0;
}

/* Fills in one rank from all its processes. If its launcher was told to stop, that affected only
 * the latest attempt. */
static void fill_rank(struct metadata *meta, struct meta_process *const *processes, size_t count,
                      bool is_latest)
{
    struct meta_process *head = find_head(processes, count);
    struct rank *rank = NULL;

    number_processes(processes, count);
    for (size_t i = 0; i < count; i++) {
        if (!(rank = add_rank(meta, head->rank, processes[i]->info.size, head->stream)))
            return;
        rank->lost += (int64_t)processes[i]->info.lost;
    }
    assert(rank); /* a rank has at least one process */
    const struct meta_launch *launch = launch_of(meta, head);

    head->is_head = true;
    rank->was_stopped = is_latest && launch && launch->info.was_stopped;
    /* confirm_dismissals() has the last word. */
    rank->was_dismissed = is_latest && launch && launch->is_launcher && !launch->info.was_stopped &&
                          launch->info.end == CT__END__END_EXIT && launch->info.code == 0;
    rank->end = end_of(meta, head->stream, head->info.end);
    rank->code = head->info.has_code ? (int64_t)head->info.code : UNKNOWN;
}

static bool has_ranked_process(const struct metadata *meta)
{
    MAP_EACH (slot, &meta->processes) {
        const struct meta_process *process = slot->pointer;

        if (process->info.rank >= 0 && !process->info.is_host)
            return true;
    }
    return false;
}

/* Returns a process's rank, or -1 for a launcher's own process. One without a rank or a gpuagent is
 * taken for a launcher if other processes have ranks, and otherwise for rank 0. */
static int rank_of(const struct metadata *meta, const struct meta_process *process, bool has_ranks)
{
    const struct meta_launch *launch = launch_of(meta, process);

    if (process->info.rank >= 0)
        return process->info.rank;
    if (!launch)
        return has_ranks ? -1 : 0;
    return launch->info.is_launcher ? -1 : (int)launch->info.rank;
}

static bool rank_processes(struct metadata *meta)
{
    ARRAY(struct meta_process *) ordered = {0};
    bool has_ranks = has_ranked_process(meta);
    bool is_latest = meta->trace->attempt == latest_attempt(meta);

    ordered.items = calloc(meta->processes.count + 1, sizeof(*ordered.items));
    if (!ordered.items)
        return false;
    MAP_EACH (slot, &meta->processes) {
        struct meta_process *process = slot->pointer;

        process->rank = rank_of(meta, process, has_ranks);
        if (process->rank >= 0 && process->info.attempt == meta->trace->attempt &&
            !process->info.is_host)
            ordered.items[ordered.count++] = process;
        else
            process->rank = -1;
    }
    ARRAY_SORT(ordered, compare_processes);
    for (size_t first = 0, end = 0; first < ordered.count; first = end) {
        while (end < ordered.count && ordered.items[end]->rank == ordered.items[first]->rank)
            end++;
        fill_rank(meta, ordered.items + first, end - first, is_latest);
    }
    free(ordered.items);
    return true;
}

static void rank_launches(struct metadata *meta)
{
    MAP_EACH (slot, &meta->launches) {
        const struct meta_launch *launch = slot->pointer;
        const Ct__Launch *info = &launch->info;

        if (launch->is_launcher || info->attempt != meta->trace->attempt)
            continue;
        struct rank *rank = add_rank(meta, info->rank, info->size, launch->stream);
        if (rank) {
            rank->end = end_of(meta, launch->stream, info->end);
            rank->code = info->end ? info->code : UNKNOWN;
            rank->was_stopped = info->was_stopped;
        }
    }
}

/* Whether no rank exited with an error, and all that were killed got the same signal, of the kind
 * that a launcher sends. A script can hide a failure by exiting with 0, but then the failed rank
 * has ended differently from those that were stopped after it. */
static bool ended_in_order(const struct trace *trace)
{
    int64_t common = 0;

    for (const struct rank *rank = trace->ranks.items; rank < ARRAY_END(trace->ranks); rank++) {
        if (rank->end == RANK_EXIT && rank->code > 0)
            return false;
        if (rank->end != RANK_SIGNAL)
            continue;
        if (common && rank->code != common)
            return false;
        common = rank->code;
    }
    return common == SIGTERM || common == SIGKILL || common == SIGINT;
}

static bool has_exception(const struct metadata *meta)
{
    MAP_EACH (slot, &meta->processes) {
        const struct meta_process *process = slot->pointer;

        if (process->is_head && process->raised_ns)
            return true;
    }
    return false;
}

/* Keeps the flag only for the workers that were killed at the end of a successful run. */
static void confirm_dismissals(struct metadata *meta)
{
    struct trace *trace = meta->trace;
    bool has_succeeded = ended_in_order(trace) && !has_exception(meta);

    for (struct rank *rank = trace->ranks.items; rank < ARRAY_END(trace->ranks); rank++) {
        rank->was_dismissed &= has_succeeded && rank->end == RANK_SIGNAL;
        rank->was_stopped |= rank->was_dismissed;
    }
}

/* Adds the hosts to the trace, in the order of their lowest ranks. */
static void number_hosts(struct metadata *meta)
{
    struct trace *trace = meta->trace;

    for (size_t i = 0; i < trace->ranks.count; i++) {
        struct rank *rank = &trace->ranks.items[i];

        if (rank->host >= 0)
            rank->host =
                trace_host(trace, path_format("%s", trace_name(trace, (uint64_t)rank->host)).text);
        else if (meta->gave_up)
            rank->end = RANK_LOST;
    }
}

static void assign_samples(struct metadata *meta)
{
    MAP_EACH (slot, &meta->processes) {
        struct meta_process *process = slot->pointer;
        const struct map_slot *host =
            map_find(&meta->trace->host_by_name, process->stream->clock->host);

        if (process->info.is_host && host)
            process->rank = (int)host->number - 1;
    }
}

int metadata_identify(struct metadata *meta, int64_t attempt, struct error *err)
{
    struct trace *trace = meta->trace;
    int rc = metadata_join_shards(meta, err);

    if (rc < 0)
        return rc;
    if (!metadata_number_attempts(meta))
        return error_no_memory(err);
    int64_t latest = latest_attempt(meta);

    trace->attempt = attempt == UNKNOWN ? latest : attempt;
    if (attempt == UNKNOWN && latest)
        trace_note(trace, "",
                   "the job was restarted, and this is attempt %lld; --attempt chooses another "
                   "from the store",
                   (long long)latest);
    find_launchers(meta);
    if (!metadata_unrank_launchers(meta) || !rank_processes(meta))
        return error_no_memory(err);
    rank_launches(meta);
    confirm_dismissals(meta);
    number_hosts(meta);
    assign_samples(meta);
    metadata_note_shards(meta);
    if (!trace->ranks.count && attempt != UNKNOWN)
        return error_set(err, -ENOENT, "it has no attempt %lld; its latest is %lld",
                         (long long)attempt, (long long)latest);
    if (!trace->ranks.count)
        return error_set(err, -ENOENT, "no rank has reported to it");
    return 0;
}

/* Records that a rank ended at ended_ns or, if that is 0, was alive at its node's last batch. */
static void record_last_heard(struct metadata *meta, int64_t number,
                              const struct meta_stream *stream, int64_t ended_ns)
{
    struct trace *trace = meta->trace;
    int64_t time_ns = metadata_map(stream->clock, ended_ns ? ended_ns : stream->last_ns);

    if (stream->clock->aligned.used && (uint64_t)number < trace->ranks.count) {
        struct rank *rank = &trace->ranks.items[number];
        rank->heard_unix_ns = MAX(rank->heard_unix_ns, trace->base_unix_ns + time_ns);
    }
}

/* Whether the process's end is its rank's too. A rank can outlive a helper that fails. */
static bool ends_its_rank(const struct meta_process *process, const struct meta_launch *launch)
{
    if (!launch || launch->is_launcher)
        return process->is_head;
    if (process->info.pid == launch->info.pid)
        return true;
    return launch->info.end &&
           (!process->info.end ||
            launch->info.ended_ns - process->info.ended_ns < ENDS_WITH_CHILD_NS);
}

static void record_exception(struct trace *trace, const struct meta_process *process)
{
    struct meta_clock *clock = process->stream->clock;

    if (!clock->aligned.used || (size_t)process->rank >= trace->ranks.count)
        return;
    struct rank *rank = &trace->ranks.items[process->rank];
    int64_t unix_ns = trace->base_unix_ns + metadata_map(clock, process->raised_ns);

    /* The rank has outlived any earlier one. */
    if (rank->raised_unix_ns > unix_ns)
        return;
    rank->raised_unix_ns = unix_ns;
    rank->exception = process->exception;
    rank->exception_kind = exception_kind_of(trace_name(trace, process->exception));
}

void metadata_time_ends(struct metadata *meta)
{
    MAP_EACH (slot, &meta->processes) {
        const struct meta_process *process = slot->pointer;
        const struct meta_launch *launch = launch_of(meta, process);

        if (process->is_head && (!launch || launch->is_launcher))
            record_last_heard(meta, process->rank, process->stream, process->info.ended_ns);
        if (process->raised_ns && !process->info.is_host && ends_its_rank(process, launch))
            record_exception(meta->trace, process);
    }
    MAP_EACH (slot, &meta->launches) {
        const struct meta_launch *launch = slot->pointer;

        if (!launch->is_launcher && launch->info.attempt == meta->trace->attempt)
            record_last_heard(meta, launch->info.rank, launch->stream, launch->info.ended_ns);
    }
}
