#include "collector/job/hang_watchdog.h"

#include <stdlib.h>

#include "base/text.h"
#include "collector/job/job_log.h"
#include "merge/codec/json_scan.h"

/* Limits on what agents can make us print. A rank may have several processes. */
#define STACKS_PER_RANK 16
#define MAX_STACK_BYTES (32 << 10)

void hang_watchdog_close(struct hang_watchdog *watchdog)
{
    subprocess_stop(&watchdog->analysis);
    watchdog->state = WATCH_WAITING;
}

static void add_lines(struct buffer *out, const char *indent, const char *text, size_t max_bytes)
{
    char *copy = strndup(text, max_bytes), *rest = copy;

    for (const char *line; (line = strsep(&rest, "\n")) && (rest || *line);) {
        buffer_add_string(out, indent);
        text_add_printable(out, line);
        buffer_add_char(out, '\n');
    }
    if (text[strnlen(text, max_bytes)])
        buffer_printf(out, "%s(cut short)\n", indent);
    free(copy);
}

/* Appends the lines to the store's file, prints and forwards them, and frees them. */
static void report(struct job *job, struct buffer *lines)
{
    outputs_append(job->outputs.store.text, "hangs.txt", lines->data, lines->size);
    job_log_and_forward(job, buffer_string(lines));
    buffer_free(lines);
}

static void report_stack(struct job *job, const char *host, const Ct__Stack *stack)
{
    struct buffer lines = {0};

    buffer_printf(&lines, "clustertrace: %s of rank %u (process %u on ",
                  *stack->text ? "the Python stack" : "there is no Python stack", stack->rank,
                  stack->pid);
    text_add_printable(&lines, host);
    buffer_add_string(&lines, "):\n");
    add_lines(&lines, "  ", *stack->text ? stack->text : stack->problem, MAX_STACK_BYTES);
    report(job, &lines);
}

void hang_watchdog_note(struct job *job, const Ct__Batch *batch)
{
    struct hang_watchdog *watchdog = &job->watchdog;

    for (size_t i = 0; i < batch->n_stacks && watchdog->stacks_left; i++) {
        if (batch->stacks[i]->request == watchdog->request.number) {
            watchdog->stacks_left--;
            report_stack(job, batch->host, batch->stacks[i]);
        }
    }
}

/* The store lags a little behind the present, so the analysis gets a lower threshold. */
static int64_t threshold_ns(const struct job *job)
{
    return job->options->hang_after_ns / 2;
}

static void analyse_stall(struct job *job, enum hang_watchdog_state state, const char *format)
{
    struct path after =
        path_format("--hang-after=%lldus", (long long)MAX(threshold_ns(job) / NS_PER_US, 1));
    struct path memory = path_format("--memory=%lld", (long long)job->options->memory_bytes);

    job->watchdog.state = state;
    subprocess_start(
        &job->watchdog.analysis,
        (const char *[]){"hang", job->outputs.store.text, format, after.text, memory.text, NULL});
}

static size_t read_culprits(struct hang_watchdog *watchdog, const struct json_value *ranks)
{
    size_t count = 0;

    JSON_EACH (rank, ranks) {
        int64_t number = json_number_or(rank, -1);

        if (number >= 0 && number < JOB_MAX_RANKS && count < HANG_WATCHDOG_MAX_CULPRITS)
            watchdog->culprits[count++] = (uint32_t)number;
    }
    return count;
}

/* Whether the JSON of the analysis shows a hang. If so, prepares the request for stacks. */
static bool read_finding(struct hang_watchdog *watchdog)
{
    struct json_scan scan = {.recorded_depth = JSON_MAX_DEPTH};
    bool found = watchdog->analysis.succeeded &&
                 json_scan_buffer(&scan, &watchdog->analysis.output) &&
                 json_first(json_member(scan.values.items, "hangs"));

    if (found) {
        watchdog->last_request = MAX(watchdog->last_request, watchdog->request.number);
        ct__stack_request__init(&watchdog->request);
        watchdog->request.ranks = watchdog->culprits;
        watchdog->request.n_ranks =
            read_culprits(watchdog, json_member(scan.values.items, "culprit_ranks"));
    }
    free(scan.values.items);
    return found;
}

/* No hang was found, so it may be a long computation. Look again after twice the time. */
static void look_later(struct job *job)
{
    struct hang_watchdog *watchdog = &job->watchdog;

    watchdog->state = WATCH_WAITING;
    watchdog->wait_ns = 2 * (clock_now_ns() - watchdog->progress_ns);
    if (watchdog->analysis.succeeded || watchdog->has_failed)
        return;
    watchdog->has_failed = true;
    job_log(job, "warning: the job has stopped communicating, and looking for a hang failed:\n");
    job_log(job, buffer_string(&watchdog->analysis.messages));
}

static void report_hang(struct job *job)
{
    struct hang_watchdog *watchdog = &job->watchdog;
    struct buffer lines = {0};

    buffer_printf(&lines, "warning: the job has not communicated for %s, and seems to hang\n",
                  text_duration((double)(clock_now_ns() - watchdog->progress_ns)).text);
    add_lines(&lines, "", buffer_string(&watchdog->analysis.output), SIZE_MAX);
    watchdog->state = WATCH_REPORTED;
    watchdog->stacks_left = watchdog->request.n_ranks * STACKS_PER_RANK;
    if (watchdog->request.n_ranks)
        watchdog->request.number = captures_next_number(job, "stacks", watchdog->last_request);
    report(job, &lines);
    /* This also sends the request for the stacks. */
    captures_recall(job, CT__RECALL__RECALL_BEFORE_HANG);
}

static void take_analysis(struct job *job)
{
    struct hang_watchdog *watchdog = &job->watchdog;

    if (watchdog->state == WATCH_FINDING && read_finding(watchdog))
        analyse_stall(job, WATCH_DESCRIBING, "--format=text");
    else if (watchdog->state == WATCH_DESCRIBING && watchdog->analysis.succeeded)
        report_hang(job);
    else
        look_later(job);
}

/* A shard cannot run the analysis: the ranks of other shards would all seem to be missing from
 * their collectives. So it only tells the user how to. */
static void report_stall(struct job *job)
{
    struct buffer line = {0};

    buffer_printf(
        &line,
        "warning: the job has not communicated for %s; a shard sees only its own nodes, so "
        "to learn whether it hangs, run: collector hang --job %s",
        text_duration((double)(clock_now_ns() - job->watchdog.progress_ns)).text, job->source.job);
    shard_progress_add_address(job, &line);
    buffer_add_char(&line, '\n');
    job->watchdog.state = WATCH_STALL_REPORTED;
    report(job, &line);
    captures_recall(job, CT__RECALL__RECALL_BEFORE_HANG);
}

void hang_watchdog_poll(struct job *job)
{
    struct hang_watchdog *watchdog = &job->watchdog;
    uint64_t transfers = shard_progress_totals(job).transfers;

    if (!job->options->hang_after_ns || !transfers)
        return;
    /* While the store is blocked, nothing is known about the job, so the wait starts again. */
    if (watchdog->transfers != transfers || job->store.is_blocked) {
        hang_watchdog_close(watchdog);
        watchdog->transfers = transfers;
        watchdog->progress_ns = clock_now_ns();
        watchdog->wait_ns = job->options->hang_after_ns;
    }
    if (subprocess_poll(&watchdog->analysis))
        take_analysis(job);
    /* Time is measured up to the last batch, so that a network outage does not look like a hang. */
    if (watchdog->state == WATCH_WAITING && job->progress.busy_streams &&
        job->heard_ns - watchdog->progress_ns > watchdog->wait_ns) {
        watchdog->state = WATCH_FLUSHING;
        watchdog->flush_id = captures_order_flush(job, threshold_ns(job));
    }
    if (watchdog->state != WATCH_FLUSHING || !captures_flush_is_over(job, watchdog->flush_id))
        return;
    if (job_is_sharded(job))
        report_stall(job);
    else
        analyse_stall(job, WATCH_FINDING, "--format=json");
}
