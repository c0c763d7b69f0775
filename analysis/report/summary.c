#include "analysis/report/summary.h"

#include <stdlib.h>
#include <unistd.h>

#include "analysis/report/failure.h"
#include "analysis/report/rank_list.h"
#include "base/text.h"
#include "merge/read/store/metadata.h"
#include "store/file_names.h"

#define PREFIX "clustertrace: "
#define WARNING "warning: "
#define MAX_NOTES 12

/* Moves `line` to `out`, after the prefix and with control characters escaped. An empty line is
 * dropped. */
static void end_line(const char *prefix, struct buffer *line, struct buffer *out)
{
    if (line->size) {
        buffer_add_string(out, prefix);
        text_add_printable(out, buffer_string(line));
        buffer_add_char(out, '\n');
    }
    buffer_free(line);
}

/* Appends `before` and the ranks for which `fits` is true. Returns false, and appends nothing, if
 * there are none. */
static bool name_ranks(const struct trace *trace, bool (*fits)(const struct rank *),
                       const char *before, struct buffer *line)
{
    struct rank_list ranks = rank_list_of(trace, fits);

    if (ranks.count) {
        buffer_add_string(line, before);
        rank_list_add_text(line, &ranks);
    }
    free(ranks.items);
    return ranks.count;
}

static bool is_missing(const struct rank *rank)
{
    return !rank->left_out && (rank->host < 0 || rank->end == RANK_LOST);
}

static bool is_running(const struct rank *rank)
{
    return rank->end == RANK_RUNNING;
}

static bool has_failed(const struct rank *rank)
{
    return rank->end == RANK_EXIT && rank->code > 0;
}

static bool was_killed(const struct rank *rank)
{
    return rank->end == RANK_SIGNAL && !rank->was_dismissed;
}

static bool has_lost_events(const struct rank *rank)
{
    return rank->lost;
}

/* Suggests the command that adds the missing ranks from their nodes' spools. */
static void add_completion_command(const struct trace *trace, const struct summary_context *context,
                                   struct buffer *line)
{
    struct buffer job = {0};

    text_add_shell_word(&job, trace_name(trace, trace->job));
    buffer_add_string(
        line, "; if they ran under gpuagent, their nodes have kept spools, normally in the job's "
              "directory; to complete the trace, bring those here and run: collector merge ");
    text_add_shell_word(line, context->store ? context->store : "STORE");
    buffer_printf(line, " %s --out ", file_names_kept_spool(buffer_string(&job), "*").text);
    text_add_shell_word(line, context->timeline ? context->timeline : DEFAULT_TIMELINE);
    buffer_free(&job);
}

static void add_notes(const struct trace *trace, bool skip_printed, struct buffer *out)
{
    size_t shown = 0;

    for (size_t i = 0; i < trace->notes.count; i++) {
        const char *ranks = trace_name(trace, trace->notes.items[i].ranks);
        struct buffer line = {0};

        if ((skip_printed && trace->notes.items[i].was_printed) || shown++ >= MAX_NOTES)
            continue;
        if (*ranks) {
            rank_list_add_ranges(&line, ranks);
            buffer_add_string(&line, ": ");
        }
        buffer_add_string(&line, trace_name(trace, trace->notes.items[i].text));
        end_line(trace->notes.items[i].is_remark ? PREFIX : WARNING, &line, out);
    }
    if (shown > MAX_NOTES)
        buffer_printf(out,
                      "warning: and %zu more, in the notes of 'collector report --format json'\n",
                      shown - MAX_NOTES);
}

static bool has_note(const struct trace *trace, const char *start)
{
    for (size_t i = 0; i < trace->notes.count; i++) {
        if (text_after(trace_name(trace, trace->notes.items[i].text), start))
            return true;
    }
    return false;
}

/* The count of lost events does not say where they were lost. Some causes leave a note with their
 * own remedy; otherwise the ring was probably full. */
static void add_remedy_for_loss(const struct trace *trace, struct buffer *line)
{
    if (has_note(trace, "the spool was full") || has_note(trace, "the store was full") ||
        has_note(trace, "--keep-last was shortened") || has_note(trace, "batches are missing")) {
        buffer_add_string(line, "; the timeline shows the gaps");
        return;
    }
    buffer_add_string(line, "; ");
    if (has_note(trace, "GPU events are missing"))
        buffer_add_string(line, "if CUPTI's losses do not explain that, ");
    buffer_add_string(line, "give gpuagent a larger --ring-size, or the node more shared memory, "
                            "of which rings take at most a quarter");
}

void summary_add_warnings(const struct report *report, const struct summary_context *context,
                          struct buffer *out)
{
    const struct trace *trace = &report->trace;
    struct buffer line = {0};

    if (name_ranks(trace, is_missing, "the trace lacks all or the end of ", &line)) {
        struct rank_list missing = rank_list_of(trace, is_missing);

        rank_list_add_hosts(&line, trace, &missing);
        free(missing.items);
        if (!has_note(trace, METADATA_LACKS_SHARD))
            add_completion_command(trace, context, &line);
        end_line(WARNING, &line, out);
    }
    if (!trace->capture &&
        name_ranks(trace, is_running, "the trace stops before the end of ", &line)) {
        buffer_add_string(&line, ": the job was still running, or the trace was cut");
        end_line(WARNING, &line, out);
    }
    if (name_ranks(trace, has_lost_events, "events were lost on ", &line)) {
        add_remedy_for_loss(trace, &line);
        end_line(WARNING, &line, out);
    }
    add_notes(trace, context->rank_0_has_warned, out);
    if (report->reversed)
        buffer_printf(out,
                      "warning: by the hosts' clocks, %s message%s arrived before being sent\n",
                      text_count(report->reversed).text, text_plural(report->reversed));
}

static void add_counts(const struct report *report, struct buffer *line)
{
    const struct trace *trace = &report->trace;
    int64_t events = 0, lost = 0, ranks = 0, hosts = (int64_t)trace->hosts.count;

    for (size_t i = 0; i < trace->ranks.count; i++) {
        events += report->ranks[i].events;
        lost += trace->ranks.items[i].lost;
        ranks += trace->ranks.items[i].host >= 0;
    }
    if (ranks < (int64_t)trace->ranks.count)
        buffer_printf(line, "%s of ", text_count(ranks).text);
    buffer_printf(line, "%s rank%s", text_count((int64_t)trace->ranks.count).text,
                  text_plural((int64_t)trace->ranks.count));
    if (trace_knows_hosts(trace))
        buffer_printf(line, " on %s host%s", text_count(hosts).text, text_plural(hosts));
    buffer_printf(line, ", %s event%s in %s, %s lost, %s unmatched", text_count(events).text,
                  text_plural(events), text_duration((double)trace->duration_ns).text,
                  text_count(lost).text, text_count(report->unmatched).text);
}

static void add_clock_error(const struct report *report, struct buffer *line)
{
    const struct trace *trace = &report->trace;
    int64_t worst_ns = 0, unknown = 0;
    int example = 0;

    for (size_t i = trace->hosts.count; i-- > 0;) {
        worst_ns = MAX(worst_ns, trace->hosts.items[i].error_ns);
        if (trace->hosts.items[i].error_ns == UNKNOWN) {
            unknown++;
            example = (int)i;
        }
    }
    if (unknown && trace->hosts.count > 1)
        buffer_printf(line,
                      "clock error: unknown for %lld %s%s, such as %s, placed by the wall clock",
                      (long long)unknown, trace_knows_hosts(trace) ? "host" : "rank",
                      text_plural(unknown), report_host(report, example));
    else if (trace->hosts.count > 1)
        buffer_printf(line, "clock error: at most %s", text_duration((double)worst_ns).text);
    else
        buffer_add_string(line, "clock error: none, all ranks share one clock");
}

static void add_slowest_link(const struct report *report, struct buffer *line)
{
    const struct link *slowest = NULL;
    int64_t slow = 0;

    for (size_t i = 0; i < report->links.count; i++) {
        const struct link *link = &report->links.items[i];

        slow += link->slow;
        if (link->basis == BASIS_MEASURED &&
            (link->src != link->dst || report->trace.hosts.count == 1) &&
            (!slowest || link->bytes_per_s < slowest->bytes_per_s))
            slowest = link;
    }
    if (!slowest) {
        buffer_add_string(line, "slowest link: none was measured");
        return;
    }
    buffer_printf(line, "slowest link: %s -> %s, %s", report_host(report, slowest->src),
                  report_host(report, slowest->dst), text_rate(slowest->bytes_per_s).text);
    if (slow)
        buffer_printf(line, "; %s link%s slow against a typical %s", text_count(slow).text,
                      slow == 1 ? " is" : "s are",
                      text_rate(report->links.typical_bytes_per_s).text);
}

/* A rail is the network path between two ranks. One slow rail among many hardly shows in the link
 * between their hosts, so it gets its own line. */
static void add_slowest_rail(const struct report *report, struct buffer *line)
{
    const struct link *slowest = NULL;

    for (size_t i = 0; i < report->rank_links.count; i++) {
        const struct link *link = &report->rank_links.items[i];

        if (link->slow && (!slowest || link->bytes_per_s < slowest->bytes_per_s))
            slowest = link;
    }
    if (slowest)
        buffer_printf(line, "slowest rail: rank %d -> rank %d, %s against a typical %s",
                      slowest->src, slowest->dst, text_rate(slowest->bytes_per_s).text,
                      text_rate(report->rank_links.typical_bytes_per_s).text);
}

void summary_add_findings(const struct report *report, const char *prefix, struct buffer *out)
{
    struct buffer line = {0};

    add_counts(report, &line);
    end_line(prefix, &line, out);
    add_clock_error(report, &line);
    end_line(prefix, &line, out);
    add_slowest_link(report, &line);
    end_line(prefix, &line, out);
    add_slowest_rail(report, &line);
    end_line(prefix, &line, out);
    name_ranks(&report->trace, has_failed, "exited with an error: ", &line);
    end_line(prefix, &line, out);
    name_ranks(&report->trace, was_killed, "ended by a signal: ", &line);
    end_line(prefix, &line, out);
}

void summary_add_failure(const struct report *report, const char *prefix, struct buffer *out)
{
    struct buffer line = {0};

    failure_add_text(report, &line);
    end_line(prefix, &line, out);
}

void summary_add_all(const struct report *report, const struct summary_context *context,
                     struct buffer *out)
{
    struct buffer line = {0};

    summary_add_failure(report, PREFIX, out);
    summary_add_warnings(report, context, out);
    summary_add_findings(report, PREFIX, out);
    buffer_printf(&line, "wrote %s; open it at https://ui.perfetto.dev, or run: collector report ",
                  context->timeline);
    text_add_shell_word(&line, context->timeline);
    end_line(PREFIX, &line, out);
}

void summary_print(const struct report *report, const struct summary_context *context,
                   enum summary_extent extent)
{
    struct buffer lines = {0};

    if (extent == SUMMARY_FINDINGS)
        summary_add_failure(report, PREFIX, &lines);
    if (extent == SUMMARY_ALL)
        summary_add_all(report, context, &lines);
    else
        summary_add_warnings(report, context, &lines);
    if (extent == SUMMARY_FINDINGS)
        summary_add_findings(report, PREFIX, &lines);
    file_write_all(STDERR_FILENO, lines.data, lines.size);
    buffer_free(&lines);
}
