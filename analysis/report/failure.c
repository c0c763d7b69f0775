#include "analysis/report/failure.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "analysis/report/json_writer.h"
#include "analysis/report/rank_list.h"
#include "base/clock.h"
#include "base/text.h"

/* A signal that is sent to all processes of a job reaches them within this time of each other. */
#define TOGETHER_NS (100 * NS_PER_MS)

/* A rank's peers can notice that it is gone this long before its node does. */
#define NOTICED_WITHIN_NS NS_PER_S

/* A rank may close its connections, and clean up for this long, before its exception gets out. */
#define CLEANS_UP_WITHIN_NS (60 * NS_PER_S)

struct first_failure {
    int rank;                        /* -1 if none is at fault */
    int64_t at_ns;                   /* or UNKNOWN */
    struct rank_list rivals;         /* other failed ranks that may have been earlier */
    struct rank_list stopped;        /* ranks that were only told to stop */
    int64_t error_ns;                /* largest clock error to another failed rank, or UNKNOWN */
    const struct hang_summary *hang; /* the hang that led to the failure, or NULL */
};

void failure_watch(struct trace *trace, const struct event *event)
{
    if (event->category != CATEGORY_MPI || fields_has(&event->fields, FIELD_OP) ||
        strcmp(trace_name(trace, event->name), "MPI_Abort") != 0)
        return;
    struct rank *rank = &trace->ranks.items[trace_rank_of(trace, event)];
    int64_t unix_ns = trace->base_unix_ns + event->start_ns;

    rank->aborted_unix_ns = rank->aborted_unix_ns ? MIN(rank->aborted_unix_ns, unix_ns) : unix_ns;
}

static struct quantity signal_name(int64_t number)
{
    /* clang-format off */
#define NAMED(signal) [signal] = #signal
    static const char *const names[] = {
        NAMED(SIGHUP), NAMED(SIGINT), NAMED(SIGQUIT), NAMED(SIGILL), NAMED(SIGTRAP), NAMED(SIGABRT),
        NAMED(SIGBUS), NAMED(SIGFPE), NAMED(SIGKILL), NAMED(SIGUSR1), NAMED(SIGSEGV),
        NAMED(SIGUSR2), NAMED(SIGPIPE), NAMED(SIGALRM), NAMED(SIGTERM), NAMED(SIGXCPU),
        NAMED(SIGXFSZ), NAMED(SIGSYS),
    };
#undef NAMED
    /* clang-format on */
    struct quantity name = {"a signal"};

    if ((uint64_t)number < ARRAY_LEN(names) && names[number])
        text_copy(name.text, sizeof(name.text), names[number]);
    else if (number != UNKNOWN)
        snprintf(name.text, sizeof(name.text), "signal %lld", (long long)number);
    return name;
}

void failure_add_end(struct buffer *out, const struct rank *rank)
{
    if (rank->aborted_unix_ns)
        buffer_add_string(out, "called MPI_Abort");
    else if (rank->end == RANK_SIGNAL)
        buffer_printf(out, "was killed by %s", signal_name(rank->code).text);
    else if (rank->end == RANK_EXIT && rank->code != UNKNOWN)
        buffer_printf(out, "exited with status %lld", (long long)rank->code);
    else if (rank->end == RANK_EXIT)
        buffer_add_string(out, "exited");
    else
        buffer_add_string(out, rank->end == RANK_LOST ? "was lost with its node"
                                                      : "vanished without an exit status");
}

static bool ended_badly(const struct rank *rank)
{
    return rank->end == RANK_SIGNAL || (rank->end == RANK_EXIT && rank->code > 0);
}

/* Whether an exception ended the rank. A rank that was told to stop is expected to lose its
 * peers. */
static bool has_raised(const struct rank *rank)
{
    if (!rank->raised_unix_ns || (rank->end == RANK_EXIT && rank->code == 0))
        return false;
    return !rank->was_stopped || rank->exception_kind != EXCEPTION_LOST_PEER;
}

static bool has_lost_peer(const struct rank *rank)
{
    return has_raised(rank) && rank->exception_kind == EXCEPTION_LOST_PEER;
}

static bool was_only_stopped(const struct rank *rank)
{
    return rank->was_stopped && !rank->was_dismissed && !rank->aborted_unix_ns && !has_raised(rank);
}

/* The Unix time at which a rank raised its exception, aborted or was last heard from, or 0 if
 * unknown. */
static int64_t failure_time(const struct rank *rank)
{
    if (has_raised(rank))
        return rank->raised_unix_ns;
    return rank->aborted_unix_ns ? rank->aborted_unix_ns : rank->heard_unix_ns;
}

/* The time by which failures are ordered. A rank that lost a peer counts only from its exit: no
 * launcher reacts to it before that, so whatever ends earlier is not its doing. */
static int64_t end_time(const struct rank *rank)
{
    if (has_lost_peer(rank) && !rank->aborted_unix_ns)
        return MAX(rank->heard_unix_ns, rank->raised_unix_ns);
    return failure_time(rank);
}

/* A rank whose end was not seen counts as failed only if another rank ended badly after it. */
static bool has_failed(const struct rank *rank, int64_t last_bad_unix_ns)
{
    if (has_raised(rank))
        return true;
    if (rank->aborted_unix_ns || rank->was_stopped)
        return rank->aborted_unix_ns;
    return ended_badly(rank) || ((rank->end == RANK_LOST || rank->end == RANK_UNKNOWN) &&
                                 rank->heard_unix_ns && rank->heard_unix_ns < last_bad_unix_ns);
}

static bool is_earlier(const struct rank *rank, const struct rank *other)
{
    return end_time(rank) && (!end_time(other) || end_time(rank) < end_time(other));
}

static bool died_of_stop_signal(const struct rank *rank)
{
    return rank->end == RANK_SIGNAL && !rank->aborted_unix_ns && !has_raised(rank) &&
           (rank->code == SIGINT || rank->code == SIGTERM || rank->code == SIGHUP);
}

/* Whether `rank`, though it ended later, may be the peer that `victim` lost. */
static bool may_be_lost_peer(const struct rank *rank, const struct rank *victim)
{
    int64_t later_ns = end_time(rank) - end_time(victim);

    if (has_lost_peer(rank) || died_of_stop_signal(rank) || !end_time(rank))
        return false;
    return later_ns < (has_raised(rank) ? CLEANS_UP_WITHIN_NS : NOTICED_WITHIN_NS);
}

/* Returns the rank that failed earliest, or -1. With a `victim`, it considers only the ranks that
 * may have caused that one's failure. */
static int find_earliest(const struct trace *trace, int64_t last_bad_unix_ns,
                         const struct rank *victim)
{
    const struct rank *ranks = trace->ranks.items;
    int first = -1;

    for (size_t i = 0; i < trace->ranks.count; i++) {
        if (has_failed(&ranks[i], last_bad_unix_ns) &&
            (!victim || may_be_lost_peer(&ranks[i], victim)) &&
            (first < 0 || is_earlier(&ranks[i], &ranks[first])))
            first = (int)i;
    }
    return first;
}

/* Whether the job was already being stopped when rank `first` ended: another rank had been told to
 * stop before, or another died of a stop signal at about the same time. */
static bool was_stopped_from_outside(const struct trace *trace, size_t first)
{
    const struct rank *suspect = &trace->ranks.items[first];

    for (size_t i = 0; i < trace->ranks.count && end_time(suspect); i++) {
        const struct rank *rank = &trace->ranks.items[i];
        int64_t error_ns = trace_error_between(trace, first, i);
        int64_t later_ns = end_time(rank) - end_time(suspect);

        if (i == first || !end_time(rank) || error_ns == UNKNOWN)
            continue;
        if (was_only_stopped(rank) && later_ns < -error_ns)
            return true;
        if (died_of_stop_signal(suspect) && died_of_stop_signal(rank) && !rank->was_stopped &&
            later_ns < TOGETHER_NS + error_ns)
            return true;
    }
    return false;
}

/* Lists the other failed ranks that, within the clock error, may have failed first. */
static void find_rivals(const struct trace *trace, struct first_failure *failure,
                        int64_t last_bad_unix_ns)
{
    const struct rank *first = &trace->ranks.items[failure->rank];

    for (size_t i = 0; i < trace->ranks.count; i++) {
        const struct rank *rank = &trace->ranks.items[i];

        if (rank == first || !has_failed(rank, last_bad_unix_ns) ||
            (has_lost_peer(rank) && !has_lost_peer(first)))
            continue;
        int64_t error_ns = trace_error_between(trace, (size_t)failure->rank, i);

        failure->error_ns = error_ns == UNKNOWN || failure->error_ns == UNKNOWN
                                ? UNKNOWN
                                : MAX(failure->error_ns, error_ns);
        if ((error_ns == UNKNOWN || !end_time(rank) ||
             end_time(rank) - end_time(first) <= error_ns) &&
            !ARRAY_PUSH(failure->rivals, (int)i))
            return;
    }
}

/* Whether the rank's exception only reports what another rank did. */
static bool blames_peer(const struct rank *rank)
{
    return has_raised(rank) && rank->exception_kind != EXCEPTION_OWN;
}

/* Whether the failure is only how a hang ended: by a timeout, by a watchdog, or by the abort with
 * which Gloo answers calls that do not match. */
static bool follows_hang(const struct report *report, const struct first_failure *failure)
{
    const struct hang_summary *hang = &report->hang;
    const struct rank *rank = &report->trace.ranks.items[failure->rank];

    if (!hang->call)
        return false;
    if (blames_peer(rank) || (hang->is_mismatch && !has_raised(rank)))
        return true;
    for (size_t i = 0; i < hang->culprits.count; i++) {
        if (hang->culprits.items[i] == failure->rank)
            return false;
    }
    return failure->at_ns >= hang->since_ns + hang->after_ns;
}

static struct first_failure find_failure(const struct report *report)
{
    const struct trace *trace = &report->trace;
    struct first_failure failure = {-1, UNKNOWN, .stopped = rank_list_of(trace, was_only_stopped)};
    const struct rank *ranks = trace->ranks.items;
    int64_t last_bad_unix_ns = 0;

    for (size_t i = 0; i < trace->ranks.count; i++) {
        if (ended_badly(&ranks[i]))
            last_bad_unix_ns = MAX(last_bad_unix_ns, ranks[i].heard_unix_ns);
    }
    failure.rank = find_earliest(trace, last_bad_unix_ns, NULL);
    if (failure.rank >= 0 && has_lost_peer(&ranks[failure.rank])) {
        int cause = find_earliest(trace, last_bad_unix_ns, &ranks[failure.rank]);

        if (cause >= 0)
            failure.rank = cause;
    }
    if (failure.rank >= 0 && was_stopped_from_outside(trace, (size_t)failure.rank))
        failure.rank = -1;
    if (failure.rank >= 0) {
        failure.at_ns = trace_time_of(trace, failure_time(&ranks[failure.rank]));
        find_rivals(trace, &failure, last_bad_unix_ns);
        if (follows_hang(report, &failure))
            failure.hang = &report->hang;
    }
    return failure;
}

static void free_failure(struct first_failure *failure)
{
    free(failure->rivals.items);
    free(failure->stopped.items);
}

static void add_sentence(const struct trace *trace, const struct first_failure *failure,
                         struct buffer *out)
{
    const char *host = trace_host_of(trace, (size_t)failure->rank);
    const struct rank *rank = &trace->ranks.items[failure->rank];

    if (failure->hang)
        buffer_printf(out, "in %s, %s; as a result, ", trace_name(trace, failure->hang->call),
                      trace_name(trace, failure->hang->reason));
    buffer_printf(out, "rank %d%s%s ", failure->rank, host ? " on " : "", host ? host : "");
    if (has_raised(rank))
        buffer_printf(out, "raised '%s'", trace_name(trace, rank->exception));
    else
        failure_add_end(out, rank);
    if (failure->at_ns != UNKNOWN)
        buffer_printf(out, " at %.3f s", (double)failure->at_ns / 1e9);
    if (failure->hang)
        return;
    if (blames_peer(rank))
        buffer_printf(out, "; it %s, so the cause is probably on another rank",
                      has_lost_peer(rank) ? "lost a peer" : "gave up waiting");
    if (failure->rivals.count) {
        buffer_add_string(out, "; the clocks cannot tell whether that was before ");
        rank_list_add_text(out, &failure->rivals);
        buffer_add_string(out, " failed");
    }
    if (failure->stopped.count) {
        buffer_add_string(out, "; ");
        rank_list_add_text(out, &failure->stopped);
        buffer_printf(out, " %s only told to stop", failure->stopped.count > 1 ? "were" : "was");
    }
}

static void add_members(const struct trace *trace, const struct first_failure *failure,
                        struct buffer *out)
{
    const struct rank *rank = &trace->ranks.items[failure->rank];
    bool was_seen = rank->aborted_unix_ns || ended_badly(rank) || has_raised(rank);
    struct rank_list awaited = failure->hang ? failure->hang->culprits : (struct rank_list){0};
    struct buffer detail = {0};

    add_sentence(trace, failure, &detail);
    json_writer_number(out, "rank", failure->rank);
    json_writer_text(out, "host", trace_host_of(trace, (size_t)failure->rank));
    json_writer_text(out, "how", rank->aborted_unix_ns ? "abort" : rank_end_names[rank->end]);
    json_writer_number(out, "code", rank->code);
    json_writer_text(out, "signal", rank->end == RANK_SIGNAL ? signal_name(rank->code).text : NULL);
    json_writer_text(out, "exception",
                     has_raised(rank) ? trace_name(trace, rank->exception) : NULL);
    json_writer_number(out, "at_ns", failure->at_ns);
    json_writer_number(out, "error_ns", failure->error_ns);
    json_writer_flag(out, "certain",
                     was_seen && !blames_peer(rank) && !failure->hang && !failure->rivals.count);
    json_writer_numbers(out, "rival_ranks", failure->rivals.items, failure->rivals.count);
    json_writer_numbers(out, "awaited_ranks", awaited.items, awaited.count);
    json_writer_text(out, "detail", buffer_string(&detail));
    buffer_free(&detail);
}

void failure_add_json(const struct report *report, struct buffer *out)
{
    struct first_failure failure = find_failure(report);

    json_writer_key(out, "first_failure");
    buffer_add_string(out, failure.rank < 0 ? "null" : "{");
    if (failure.rank >= 0) {
        add_members(&report->trace, &failure, out);
        buffer_add_char(out, '}');
    }
    free_failure(&failure);
}

static void add_hang(const struct report *report, struct buffer *out)
{
    buffer_printf(out, " in %s: %s", trace_name(&report->trace, report->hang.call),
                  trace_name(&report->trace, report->hang.reason));
}

void failure_add_text(const struct report *report, struct buffer *line)
{
    struct first_failure failure = find_failure(report);

    if (failure.rank >= 0) {
        buffer_add_string(line, "first failure: ");
        add_sentence(&report->trace, &failure, line);
    } else if (report->hang.call) {
        buffer_add_string(line, "the job hung");
        add_hang(report, line);
    } else if (failure.stopped.count) {
        buffer_add_string(line, "the job was stopped from outside, and no rank failed before that");
    }
    free_failure(&failure);
}

enum outcome failure_add_verdict(const struct report *report, struct buffer *out)
{
    struct first_failure failure = find_failure(report);
    enum outcome outcome = failure.rank >= 0 ? OUTCOME_FAILED : OUTCOME_HUNG;

    if (failure.hang) {
        bool timed_out = blames_peer(&report->trace.ranks.items[failure.rank]);

        buffer_add_string(out, timed_out ? "The job hung until it timed out"
                                         : "The job failed after it got stuck");
        add_hang(report, out);
    } else if (failure.rank >= 0) {
        buffer_add_string(out, "The job failed: ");
        add_sentence(&report->trace, &failure, out);
    } else if (report->hang.call) {
        buffer_add_string(out, "The job hangs");
        add_hang(report, out);
    } else {
        outcome = OUTCOME_INCONCLUSIVE;
    }
    if (outcome != OUTCOME_INCONCLUSIVE)
        buffer_add_char(out, '.');
    free_failure(&failure);
    return outcome;
}

int64_t failure_broke_at(const struct report *report)
{
    const struct trace *trace = &report->trace;
    struct first_failure failure = find_failure(report);
    int64_t broke_ns = report->hang.call ? report->hang.since_ns : EVENT_MAX_NS;

    if (failure.at_ns != UNKNOWN)
        broke_ns = MIN(broke_ns, failure.at_ns);
    /* A rank's peers may have noticed its end before its node did. */
    for (size_t i = 0; failure.rank >= 0 && i < trace->ranks.count; i++) {
        if (has_raised(&trace->ranks.items[i]))
            broke_ns = MIN(broke_ns, trace_time_of(trace, trace->ranks.items[i].raised_unix_ns));
    }
    free_failure(&failure);
    return broke_ns;
}
