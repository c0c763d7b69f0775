#include "collector/job/hang_watchdog.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/text.h"
#include "collector/job/job.h"
#include "merge/codec/json_scan.h"

/* A rank has several processes, and an agent is not trusted to stop. */
#define STACKS_PER_RANK 16
#define MAX_STACK_BYTES (32 << 10)

void watchdog_close(struct watchdog *watchdog)
{
    subprocess_stop(&watchdog->analysis);
    watchdog->watch = WATCH_WAITING;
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

/* Frees the lines. */
static void report(struct run *run, struct buffer *lines)
{
    int fd = open(path_format("%s/" WATCHDOG_FILE, run->outputs.store.text).text,
                  O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);

    if (fd >= 0) {
        file_write_all(fd, lines->data, lines->size);
        close(fd);
    }
    run_tell(run, buffer_string(lines));
    buffer_free(lines);
}

static void report_stack(struct run *run, const char *host, const Ct__Stack *stack)
{
    struct buffer lines = {0};

    buffer_printf(&lines, "clustertrace: %s of rank %u (process %u on ",
                  *stack->text ? "the Python stack" : "there is no Python stack", stack->rank,
                  stack->pid);
    text_add_printable(&lines, host);
    buffer_add_string(&lines, "):\n");
    add_lines(&lines, "  ", *stack->text ? stack->text : stack->problem, MAX_STACK_BYTES);
    report(run, &lines);
}

void watchdog_note(struct run *run, const Ct__Batch *batch)
{
    struct watchdog *watchdog = &run->watchdog;

    for (size_t i = 0; i < batch->n_stacks && watchdog->stacks_left; i++) {
        if (batch->stacks[i]->request == watchdog->request.number) {
            watchdog->stacks_left--;
            report_stack(run, batch->host, batch->stacks[i]);
        }
    }
}

/* The store's end lags a little behind the present, so the analysis gets a lower threshold. */
static int64_t threshold_ns(const struct run *run)
{
    return run->options->hang_after_ns / 2;
}

static void analyse_stall(struct run *run, enum watch watch, const char *format)
{
    struct path after =
        path_format("--hang-after=%lldus", (long long)MAX(threshold_ns(run) / NS_PER_US, 1));
    struct path memory = path_format("--memory=%lld", (long long)run->options->memory_bytes);

    run->watchdog.watch = watch;
    subprocess_start(
        &run->watchdog.analysis,
        (const char *[]){"hang", run->outputs.store.text, format, after.text, memory.text, NULL});
}

static size_t take_culprits(struct watchdog *watchdog, const struct json_value *ranks)
{
    size_t count = 0;

    JSON_EACH (rank, ranks) {
        int64_t number = json_number_or(rank, -1);

        if (number >= 0 && number < JOB_MAX_RANKS && count < WATCHDOG_MAX_CULPRITS)
            watchdog->culprits[count++] = (uint32_t)number;
    }
    return count;
}

static bool read_finding(struct watchdog *watchdog)
{
    struct json_scan scan = {.recorded_depth = JSON_MAX_DEPTH};
    bool found = watchdog->analysis.succeeded &&
                 json_scan_buffer(&scan, &watchdog->analysis.output) &&
                 json_first(json_member(scan.values.items, "hangs"));

    if (found) {
        uint32_t last = watchdog->request.number;

        watchdog->request = (Ct__StackRequest)CT__STACK_REQUEST__INIT;
        watchdog->last_request = MAX(watchdog->last_request, last);
        watchdog->request.ranks = watchdog->culprits;
        watchdog->request.n_ranks =
            take_culprits(watchdog, json_member(scan.values.items, "culprit_ranks"));
    }
    free(scan.values.items);
    return found;
}

/* A long computation is no hang, but one may still come of it. */
static void look_later(struct run *run)
{
    struct watchdog *watchdog = &run->watchdog;

    watchdog->watch = WATCH_WAITING;
    watchdog->patience_ns = 2 * (clock_now_ns() - watchdog->progress_ns);
    if (watchdog->analysis.succeeded || watchdog->has_failed)
        return;
    watchdog->has_failed = true;
    run_log(run, "warning: the job has stopped communicating, and looking for a hang failed:\n");
    run_log(run, buffer_string(&watchdog->analysis.messages));
}

static void report_hang(struct run *run)
{
    struct watchdog *watchdog = &run->watchdog;
    struct buffer lines = {0};

    buffer_printf(&lines, "warning: the job has not communicated for %s, and seems to hang\n",
                  text_duration((double)(clock_now_ns() - watchdog->progress_ns)).text);
    add_lines(&lines, "", buffer_string(&watchdog->analysis.output), SIZE_MAX);
    watchdog->watch = WATCH_REPORTED;
    watchdog->stacks_left = watchdog->request.n_ranks * STACKS_PER_RANK;
    if (watchdog->request.n_ranks)
        watchdog->request.number = captures_next_number(run, "stacks", watchdog->last_request);
    report(run, &lines);
    /* This also sends the request for the stacks. */
    captures_recall(run, CT__RECALL__RECALL_BEFORE_HANG);
}

static void take_analysis(struct run *run)
{
    struct watchdog *watchdog = &run->watchdog;

    if (watchdog->watch == WATCH_FINDING && read_finding(watchdog))
        analyse_stall(run, WATCH_DESCRIBING, "--format=text");
    else if (watchdog->watch == WATCH_DESCRIBING && watchdog->analysis.succeeded)
        report_hang(run);
    else
        look_later(run);
}

/* To a shard, the ranks of the others would all seem to be missing from their collectives. */
static void mention_stall(struct run *run)
{
    struct buffer line = {0};

    buffer_printf(
        &line,
        "warning: the job has not communicated for %s; a shard sees only its own nodes, so "
        "to learn whether it hangs, run: collector hang --job %s",
        text_duration((double)(clock_now_ns() - run->watchdog.progress_ns)).text, run->source.job);
    shard_progress_add_address(run, &line);
    buffer_add_char(&line, '\n');
    run->watchdog.watch = WATCH_MENTIONED;
    report(run, &line);
    captures_recall(run, CT__RECALL__RECALL_BEFORE_HANG);
}

void watchdog_tend(struct run *run)
{
    struct watchdog *watchdog = &run->watchdog;
    uint64_t transfers = shard_progress_totals(run).transfers;

    if (!run->options->hang_after_ns || !transfers)
        return;
    /* While the store takes nothing, nothing is known of the job. */
    if (watchdog->transfers != transfers || run->keeper.is_blocked) {
        watchdog_close(watchdog);
        watchdog->transfers = transfers;
        watchdog->progress_ns = clock_now_ns();
        watchdog->patience_ns = run->options->hang_after_ns;
    }
    if (subprocess_poll(&watchdog->analysis))
        take_analysis(run);
    /* Only the agents' batches show that time has passed without progress. */
    if (watchdog->watch == WATCH_WAITING && run->ledger.busy_streams &&
        run->heard_ns - watchdog->progress_ns > watchdog->patience_ns) {
        watchdog->watch = WATCH_FLUSHING;
        watchdog->flush_id = captures_order_flush(run, threshold_ns(run));
    }
    if (watchdog->watch != WATCH_FLUSHING || !captures_flush_is_over(run, watchdog->flush_id))
        return;
    if (run_is_sharded(run))
        mention_stall(run);
    else
        analyse_stall(run, WATCH_FINDING, "--format=json");
}
