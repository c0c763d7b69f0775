/* A rank belongs to the launched command and all its processes. A command whose processes have
 * other ranks than its own is only a launcher, and they are the ranks. */
#include <stdlib.h>

#include "base/file.h"
#include "merge/read/survey.h"

static struct survey_launch *launch_of(const struct survey *survey,
                                       const struct survey_process *process)
{
    return map_pointer(&survey->launches, process->told.launch);
}

static void find_launchers(struct survey *survey)
{
    MAP_EACH (slot, &survey->processes) {
        const struct survey_process *process = slot->pointer;
        struct survey_launch *launch = launch_of(survey, process);

        if (launch && process->told.rank >= 0 && (uint32_t)process->told.rank != launch->told.rank)
            launch->is_launcher = true;
    }
}

static int64_t latest_attempt(const struct survey *survey)
{
    int64_t latest = 0;

    MAP_EACH (slot, &survey->launches)
        latest = MAX(latest, ((const struct survey_launch *)slot->pointer)->told.attempt);
    MAP_EACH (slot, &survey->processes)
        latest = MAX(latest, ((const struct survey_process *)slot->pointer)->told.attempt);
    return latest;
}

static enum rank_end end_of(const struct survey *survey, Ct__End end)
{
    if (end == CT__END__END_NONE)
        return survey->gave_up ? RANK_LOST : RANK_RUNNING;
    return end == CT__END__END_EXIT     ? RANK_EXIT
           : end == CT__END__END_SIGNAL ? RANK_SIGNAL
                                        : RANK_UNKNOWN;
}

/* Until the hosts are numbered, a rank's `host` holds the id of the name. */
static struct rank *place_rank(struct survey *survey, int64_t number, uint32_t size,
                               const struct survey_stream *stream)
{
    trace_rank(survey->trace, (int64_t)size - 1);
    struct rank *rank = trace_rank(survey->trace, number);

    if (rank)
        rank->host = (int)stream->clock->host;
    return rank;
}

static int compare_processes(const void *left, const void *right)
{
    const struct survey_process *a = *(void *const *)left, *b = *(void *const *)right;

    if (a->rank != b->rank)
        return COMPARE(a->rank, b->rank);
    return a->told.first_ns != b->told.first_ns ? COMPARE(a->told.first_ns, b->told.first_ns)
                                                : COMPARE(a->told.id, b->told.id);
}

static void place_process(struct survey *survey, const struct survey_process *process,
                          bool is_first)
{
    struct rank *rank = place_rank(survey, process->rank, process->told.size, process->stream);

    if (!rank)
        return;
    rank->lost += (int64_t)process->told.lost;
    if (is_first)
        rank->end = end_of(survey, process->told.end);
}

static bool place_processes(struct survey *survey)
{
    ARRAY(struct survey_process *) ordered = {0};

    ordered.items = calloc(survey->processes.count + 1, sizeof(*ordered.items));
    if (!ordered.items)
        return false;
    MAP_EACH (slot, &survey->processes) {
        struct survey_process *process = slot->pointer;
        const struct survey_launch *launch = launch_of(survey, process);

        process->rank = process->told.rank >= 0 ? process->told.rank
                        : launch                ? (int)launch->told.rank
                                                : 0;
        if (process->told.attempt == survey->trace->attempt && !process->told.is_host)
            ordered.items[ordered.count++] = process;
        else
            process->rank = -1;
    }
    ARRAY_SORT(ordered, compare_processes);
    for (size_t i = 0, first = 0; i < ordered.count; i++) {
        struct survey_process *process = ordered.items[i];

        if (process->rank != ordered.items[first]->rank)
            first = i;
        if (i > first) {
            ordered.items[first]->ordinal = 1;
            process->ordinal = (uint32_t)(i - first + 1);
        }
        place_process(survey, process, i == first);
    }
    free(ordered.items);
    return true;
}

static void place_launches(struct survey *survey)
{
    MAP_EACH (slot, &survey->launches) {
        const struct survey_launch *launch = slot->pointer;
        const Ct__Launch *told = &launch->told;

        if (launch->is_launcher || told->attempt != survey->trace->attempt)
            continue;
        struct rank *rank = place_rank(survey, told->rank, told->size, launch->stream);
        if (rank) {
            rank->end = end_of(survey, told->end);
            rank->code = told->end ? told->code : UNKNOWN;
            rank->was_stopped = told->was_stopped;
        }
    }
}

/* In the order of their first ranks. */
static void number_hosts(struct survey *survey)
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

static void place_samples(struct survey *survey)
{
    MAP_EACH (slot, &survey->processes) {
        struct survey_process *process = slot->pointer;
        const struct map_slot *host =
            map_find(&survey->trace->host_by_name, process->stream->clock->host);

        if (process->told.is_host && host)
            process->rank = (int)host->number - 1;
    }
}

int survey_identify(struct survey *survey, int64_t attempt, struct error *err)
{
    struct trace *trace = survey->trace;
    int64_t latest = latest_attempt(survey);

    trace->attempt = attempt == UNKNOWN ? latest : attempt;
    if (attempt == UNKNOWN && latest)
        trace_note(trace, "",
                   "the job was restarted, and this is attempt %lld; --attempt chooses another "
                   "from the store",
                   (long long)latest);
    find_launchers(survey);
    if (!place_processes(survey))
        return error_no_memory(err);
    place_launches(survey);
    number_hosts(survey);
    place_samples(survey);
    if (!trace->ranks.count && attempt != UNKNOWN)
        return error_set(err, -ENOENT, "it has no attempt %lld; its latest is %lld",
                         (long long)attempt, (long long)latest);
    if (!trace->ranks.count)
        return error_set(err, -ENOENT, "no rank has reported to it");
    return 0;
}

static void hear(struct survey *survey, int64_t number, const struct survey_stream *stream,
                 int64_t ended_ns)
{
    struct trace *trace = survey->trace;
    int64_t time_ns = survey_map(stream->clock, ended_ns ? ended_ns : stream->last_ns);

    if (stream->clock->aligned.used && (uint64_t)number < trace->ranks.count) {
        struct rank *rank = &trace->ranks.items[number];
        rank->heard_unix_ns = MAX(rank->heard_unix_ns, trace->base_unix_ns + time_ns);
    }
}

void survey_time_ends(struct survey *survey)
{
    MAP_EACH (slot, &survey->launches) {
        const struct survey_launch *launch = slot->pointer;

        if (!launch->is_launcher && launch->told.attempt == survey->trace->attempt)
            hear(survey, launch->told.rank, launch->stream, launch->told.ended_ns);
    }
}
