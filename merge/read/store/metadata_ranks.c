/* A rank belongs to the launched command and all its processes. A command whose processes have
 * other ranks than its own is only a launcher, and they are the ranks. */
#include <stdlib.h>

#include "base/file.h"
#include "merge/read/store/metadata.h"

static struct metadata_launch *launch_of(const struct metadata *survey,
                                         const struct metadata_process *process)
{
    return map_pointer(&survey->launches, process->told.launch);
}

static void find_launchers(struct metadata *survey)
{
    MAP_EACH (slot, &survey->launches) {
        struct metadata_launch *launch = slot->pointer;

        launch->is_launcher = launch->told.is_launcher;
    }
    MAP_EACH (slot, &survey->processes) {
        const struct metadata_process *process = slot->pointer;
        struct metadata_launch *launch = launch_of(survey, process);

        if (!launch || process->told.rank < 0)
            continue;
        launch->has_ranks = true;
        launch->is_launcher |= (uint32_t)process->told.rank != launch->told.rank;
    }
}

static int64_t latest_attempt(const struct metadata *survey)
{
    int64_t latest = 0;

    MAP_EACH (slot, &survey->launches)
        latest = MAX(latest, ((const struct metadata_launch *)slot->pointer)->told.attempt);
    MAP_EACH (slot, &survey->processes)
        latest = MAX(latest, ((const struct metadata_process *)slot->pointer)->told.attempt);
    return latest;
}

static enum rank_end end_of(const struct metadata *survey, const struct metadata_stream *stream,
                            Ct__End end)
{
    if (end == CT__END__END_NONE)
        return survey->gave_up || stream->was_given_up ? RANK_LOST : RANK_RUNNING;
    return end == CT__END__END_EXIT     ? RANK_EXIT
           : end == CT__END__END_SIGNAL ? RANK_SIGNAL
                                        : RANK_UNKNOWN;
}

/* Until the hosts are numbered, a rank's `host` holds the id of the name. */
static struct rank *place_rank(struct metadata *survey, int64_t number, uint32_t size,
                               const struct metadata_stream *stream)
{
    trace_rank(survey->trace, (int64_t)size - 1);
    struct rank *rank = trace_rank(survey->trace, number);

    if (rank)
        rank->host = (int)stream->clock->host;
    return rank;
}

static int compare_processes(const void *left, const void *right)
{
    const struct metadata_process *a = *(void *const *)left, *b = *(void *const *)right;

    if (a->rank != b->rank)
        return COMPARE(a->rank, b->rank);
    return a->told.first_ns != b->told.first_ns ? COMPARE(a->told.first_ns, b->told.first_ns)
                                                : COMPARE(a->told.id, b->told.id);
}

static bool is_senior(const Ct__Process *a, const Ct__Process *b)
{
    if ((a->rank < 0) != (b->rank < 0))
        return a->rank >= 0;
    return a->started_ns < b->started_ns;
}

/* The process whose end is the rank's: its oldest, or what that has become through exec. */
static struct metadata_process *find_head(struct metadata_process *const *processes, size_t count)
{
    struct metadata_process *head = processes[0];

    for (size_t i = 1; i < count; i++)
        head = is_senior(&processes[i]->told, &head->told) ? processes[i] : head;
    for (size_t i = 0; i < count; i++) {
        if (processes[i]->told.pid == head->told.pid && is_senior(&head->told, &processes[i]->told))
            head = processes[i];
    }
    return head;
}

static void number_processes(struct metadata_process *const *processes, size_t count)
{
    uint32_t with_events = 0, ordinal = 0;

    for (size_t i = 0; i < count; i++)
        with_events += processes[i]->told.rows > 0;
    for (size_t i = 0; i < count && with_events > 1; i++)
        processes[i]->ordinal = processes[i]->told.rows ? ++ordinal : 0;
}

/* These are all of one rank. A launcher that was stopped took only its latest attempt with it. */
static void place_family(struct metadata *survey, struct metadata_process *const *processes,
                         size_t count, bool is_latest)
{
    struct metadata_process *head = find_head(processes, count);
    struct rank *rank = NULL;

    number_processes(processes, count);
    for (size_t i = 0; i < count; i++) {
        if (!(rank = place_rank(survey, head->rank, processes[i]->told.size, head->stream)))
            return;
        rank->lost += (int64_t)processes[i]->told.lost;
    }
    if (!rank)
        return;
    const struct metadata_launch *launch = launch_of(survey, head);

    head->is_head = true;
    rank->was_stopped = is_latest && launch && launch->told.was_stopped;
    rank->end = end_of(survey, head->stream, head->told.end);
    rank->code = head->told.has_code ? (int64_t)head->told.code : UNKNOWN;
}

static bool has_ranked_process(const struct metadata *survey)
{
    MAP_EACH (slot, &survey->processes) {
        const struct metadata_process *process = slot->pointer;

        if (process->told.rank >= 0 && !process->told.is_host)
            return true;
    }
    return false;
}

/* -1 for a launcher's own process. Beside ranks, one that nothing started is taken for such. */
static int rank_of(const struct metadata *survey, const struct metadata_process *process,
                   bool has_ranks)
{
    const struct metadata_launch *launch = launch_of(survey, process);

    if (process->told.rank >= 0)
        return process->told.rank;
    if (!launch)
        return has_ranks ? -1 : 0;
    return launch->told.is_launcher ? -1 : (int)launch->told.rank;
}

static bool place_processes(struct metadata *survey)
{
    ARRAY(struct metadata_process *) ordered = {0};
    bool has_ranks = has_ranked_process(survey);
    bool is_latest = survey->trace->attempt == latest_attempt(survey);

    ordered.items = calloc(survey->processes.count + 1, sizeof(*ordered.items));
    if (!ordered.items)
        return false;
    MAP_EACH (slot, &survey->processes) {
        struct metadata_process *process = slot->pointer;

        process->rank = rank_of(survey, process, has_ranks);
        if (process->rank >= 0 && process->told.attempt == survey->trace->attempt &&
            !process->told.is_host)
            ordered.items[ordered.count++] = process;
        else
            process->rank = -1;
    }
    ARRAY_SORT(ordered, compare_processes);
    for (size_t first = 0, end = 0; first < ordered.count; first = end) {
        while (end < ordered.count && ordered.items[end]->rank == ordered.items[first]->rank)
            end++;
        place_family(survey, ordered.items + first, end - first, is_latest);
    }
    free(ordered.items);
    return true;
}

static void place_launches(struct metadata *survey)
{
    MAP_EACH (slot, &survey->launches) {
        const struct metadata_launch *launch = slot->pointer;
        const Ct__Launch *told = &launch->told;

        if (launch->is_launcher || told->attempt != survey->trace->attempt)
            continue;
        struct rank *rank = place_rank(survey, told->rank, told->size, launch->stream);
        if (rank) {
            rank->end = end_of(survey, launch->stream, told->end);
            rank->code = told->end ? told->code : UNKNOWN;
            rank->was_stopped = told->was_stopped;
        }
    }
}

/* In the order of their first ranks. */
static void number_hosts(struct metadata *survey)
{
    struct trace *trace = survey->trace;

    for (size_t i = 0; i < trace->ranks.count; i++) {
        struct rank *rank = &trace->ranks.items[i];

        if (rank->host >= 0)
            rank->host =
                trace_host(trace, path_format("%s", trace_name(trace, (uint64_t)rank->host)).text);
        else if (survey->gave_up)
            rank->end = RANK_LOST;
    }
}

static void place_samples(struct metadata *survey)
{
    MAP_EACH (slot, &survey->processes) {
        struct metadata_process *process = slot->pointer;
        const struct map_slot *host =
            map_find(&survey->trace->host_by_name, process->stream->clock->host);

        if (process->told.is_host && host)
            process->rank = (int)host->number - 1;
    }
}

int metadata_identify(struct metadata *survey, int64_t attempt, struct error *err)
{
    struct trace *trace = survey->trace;
    int rc = metadata_join_shards(survey, err);

    if (rc < 0)
        return rc;
    if (!metadata_number_rounds(survey))
        return error_no_memory(err);
    int64_t latest = latest_attempt(survey);

    trace->attempt = attempt == UNKNOWN ? latest : attempt;
    if (attempt == UNKNOWN && latest)
        trace_note(trace, "",
                   "the job was restarted, and this is attempt %lld; --attempt chooses another "
                   "from the store",
                   (long long)latest);
    find_launchers(survey);
    if (!metadata_unrank_launchers(survey) || !place_processes(survey))
        return error_no_memory(err);
    place_launches(survey);
    number_hosts(survey);
    place_samples(survey);
    metadata_note_shards(survey);
    if (!trace->ranks.count && attempt != UNKNOWN)
        return error_set(err, -ENOENT, "it has no attempt %lld; its latest is %lld",
                         (long long)attempt, (long long)latest);
    if (!trace->ranks.count)
        return error_set(err, -ENOENT, "no rank has reported to it");
    return 0;
}

static void hear(struct metadata *survey, int64_t number, const struct metadata_stream *stream,
                 int64_t ended_ns)
{
    struct trace *trace = survey->trace;
    int64_t time_ns = metadata_map(stream->clock, ended_ns ? ended_ns : stream->last_ns);

    if (stream->clock->aligned.used && (uint64_t)number < trace->ranks.count) {
        struct rank *rank = &trace->ranks.items[number];
        rank->heard_unix_ns = MAX(rank->heard_unix_ns, trace->base_unix_ns + time_ns);
    }
}

void metadata_time_ends(struct metadata *survey)
{
    MAP_EACH (slot, &survey->processes) {
        const struct metadata_process *process = slot->pointer;
        const struct metadata_launch *launch = launch_of(survey, process);

        if (process->is_head && (!launch || launch->is_launcher))
            hear(survey, process->rank, process->stream, process->told.ended_ns);
    }
    MAP_EACH (slot, &survey->launches) {
        const struct metadata_launch *launch = slot->pointer;

        if (!launch->is_launcher && launch->told.attempt == survey->trace->attempt)
            hear(survey, launch->told.rank, launch->stream, launch->told.ended_ns);
    }
}
