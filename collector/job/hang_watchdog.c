#include "collector/job/hang_watchdog.h"

#include <stdlib.h>

#include "base/text.h"
#include "collector/job/job_log.h"
#include "merge/codec/json_scan.h"

void hang_watchdog_close(struct hang_watchdog *watchdog)
{
    subprocess_stop(&watchdog->analysis);
    watchdog->state = WATCH_WAITING;
}

static void add_lines(struct buffer *out, const char *text)
{
    char *copy = strdup(text), *rest = copy;

    for (const char *line; (line = strsep(&rest, "\n")) && (rest || *line);) {
        text_add_printable(out, line);
        buffer_add_char(out, '\n');
    }
    free(copy);
}

/* Appends the lines to the store's file, prints and forwards them, and frees them. */
static void report(struct job *job, struct buffer *lines)
{
    outputs_append(job->outputs.store.text, "hangs.txt", lines->data, lines->size);
    job_log_and_forward(job, buffer_string(lines));
    buffer_free(lines);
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

/* Whether the JSON of the analysis shows a hang. */
static bool read_finding(struct hang_watchdog *watchdog)
{
    struct json_scan scan = {.recorded_depth = JSON_MAX_DEPTH};
    bool found = watchdog->analysis.succeeded &&
                 json_scan_buffer(&scan, &watchdog->analysis.output) &&
                 json_first(json_member(scan.values.items, "hangs"));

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
    add_lines(&lines, buffer_string(&watchdog->analysis.output));
    watchdog->state = WATCH_REPORTED;
    report(job, &lines);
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
