#include "analysis/report/reduced.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/report/json_writer.h"
#include "base/median.h"
#include "base/text.h"
#include "merge/codec/json_scan.h"

#define NOTE_START "the timeline was reduced"

#define MAX_DIFFERING 8

/* A rank's total stands out if it differs from the median by both of these: a fraction of the
 * larger of the two, and a fraction of the run's duration. */
#define MIN_DEVIATION 0.2
#define MIN_PART_OF_RUN 0.01

/* The ranks with the highest scores stand out. An unusual total scores its deviation as a fraction
 * of the run, so these two outrank it. */
#define SLOW_LINK_SCORE 1.0
#define FAILURE_SCORE 2.0

/* clang-format off */
#define TOTAL(key) {#key, offsetof(struct rank_totals, key)}
/* clang-format on */

static const struct {
    const char *key;
    size_t offset;
} totals[] = {TOTAL(events),  TOTAL(kernels),    TOTAL(kernel_ns),  TOTAL(compute_ns),
              TOTAL(comm_ns), TOTAL(overlap_ns), TOTAL(idle_ns),    TOTAL(wait_ns),
              TOTAL(fetches), TOTAL(fetch_ns),   TOTAL(fetch_bytes)};

static int64_t *total_at(const struct report *report, size_t rank, size_t offset)
{
    return (int64_t *)((char *)&report->ranks[rank] + offset);
}

static bool has_total(const struct report *report, size_t rank, size_t offset)
{
    return report->ranks[rank].events && *total_at(report, rank, offset) != UNKNOWN;
}

/* Adds to the score of each rank whose total at `offset` stands out. Of two middle values, the
 * typical one is that further from a straggler's. `values` is scratch space. */
static void score_total(const struct report *report, size_t offset, bool straggler_has_less,
                        int64_t *values, double *scores)
{
    double run_ns = (double)MAX(report->trace.duration_ns, 1);
    int64_t sign = straggler_has_less ? -1 : 1; /* median_of() takes the lower of the two */
    size_t count = 0;

    for (size_t rank = 0; rank < report->trace.ranks.count; rank++) {
        if (has_total(report, rank, offset))
            values[count++] = sign * *total_at(report, rank, offset);
    }
    double typical = (double)(sign * median_of(values, count));

    for (size_t rank = 0; rank < report->trace.ranks.count; rank++) {
        double own = (double)*total_at(report, rank, offset), off = fabs(own - typical);

        if (has_total(report, rank, offset) && off > MIN_DEVIATION * fmax(own, typical) &&
            off > MIN_PART_OF_RUN * run_ns)
            scores[rank] += off / run_ns;
    }
}

static bool has_failed(const struct rank *rank)
{
    return !rank->was_stopped && (rank->end == RANK_SIGNAL || rank->end == RANK_LOST ||
                                  (rank->end == RANK_EXIT && rank->code > 0));
}

static void score_ranks(const struct report *report, int64_t *values, double *scores)
{
    for (size_t i = 0; i < report->rank_links.count; i++) {
        const struct link *link = &report->rank_links.items[i];

        if (link->slow)
            scores[link->src] = scores[link->dst] = SLOW_LINK_SCORE;
    }
    for (size_t rank = 0; rank < report->trace.ranks.count; rank++) {
        if (report->ranks[rank].events && has_failed(&report->trace.ranks.items[rank]))
            scores[rank] += FAILURE_SCORE;
    }
    score_total(report, offsetof(struct rank_totals, wait_ns), true, values, scores);
    score_total(report, offsetof(struct rank_totals, comm_ns), true, values, scores);
    score_total(report, offsetof(struct rank_totals, compute_ns), false, values, scores);
}

static void choose_highest(double *scores, size_t count, bool *differs)
{
    for (size_t chosen = 0; chosen < MIN(MAX_DIFFERING, count / 2); chosen++) {
        size_t best = 0;

        for (size_t rank = 1; rank < count; rank++)
            best = scores[rank] > scores[best] ? rank : best;
        differs[best] |= scores[best] > 0;
        scores[best] = 0;
    }
}

bool *reduced_find_differing(const struct report *report)
{
    size_t count = report->trace.ranks.count;
    int64_t *values = calloc(count + 1, sizeof(*values));
    double *scores = calloc(count + 1, sizeof(*scores));
    bool *differs = values && scores ? calloc(count + 1, sizeof(*differs)) : NULL;

    if (differs) {
        score_ranks(report, values, scores);
        choose_highest(scores, count, differs);
    }
    free(values);
    free(scores);
    return differs;
}

struct reduction_record {
    const struct reduction *reduction;
    int64_t max_bytes, events;
    int differing[MAX_DIFFERING];
    size_t differing_count;
};

static void add_limit(struct buffer *out, const char *key, int64_t limit_ns)
{
    json_writer_number(out, key, limit_ns == INT64_MAX ? UNKNOWN : limit_ns);
}

static void add_json(const struct reduction_record *record, struct buffer *out)
{
    const struct reduction *reduction = record->reduction;

    buffer_add_char(out, '{');
    json_writer_number(out, "max_bytes", record->max_bytes);
    json_writer_number(out, "events", record->events);
    json_writer_number(out, "kept_events", reduction->kept_events);
    json_writer_number(out, "matches", reduction->matches);
    json_writer_number(out, "kept_matches", reduction->kept_matches);
    json_writer_numbers(out, "differing_ranks", record->differing, record->differing_count);
    add_limit(out, "detail_from_ns", reduction->ordinary_ns);
    add_limit(out, "differing_detail_from_ns", reduction->differing_ns);
    add_limit(out, "transfers_from_ns", reduction->transfer_ns);
    json_writer_number(out, "rank_stride", reduction->rank_stride);
    json_writer_number(out, "step_stride", reduction->step_stride);
    buffer_add_char(out, '}');
}

static void add_folded(struct buffer *out, int64_t limit_ns)
{
    if (limit_ns && limit_ns < INT64_MAX)
        buffer_printf(out, "detail under %s is folded", text_duration((double)limit_ns).text);
    else
        buffer_printf(out, "%s detail is folded", limit_ns ? "all" : "no");
}

static void add_note_text(const struct reduction_record *record, struct buffer *out)
{
    const struct reduction *reduction = record->reduction;

    buffer_printf(out, NOTE_START " to fit %s, and has %s of %s events and %s of %s transfers; ",
                  text_bytes((double)record->max_bytes).text,
                  text_count(reduction->kept_events).text, text_count(record->events).text,
                  text_count(reduction->kept_matches).text, text_count(reduction->matches).text);
    add_folded(out, reduction->ordinary_ns);
    if (record->differing_count && reduction->differing_ns != reduction->ordinary_ns) {
        buffer_add_string(out, ", but on the ranks that differ (");
        text_add_ranges(out, record->differing, record->differing_count);
        buffer_add_string(out, ") ");
        add_folded(out, reduction->differing_ns);
    }
    if (reduction->rank_stride > 1)
        buffer_add_string(out, "; some ranks are left empty");
    if (reduction->step_stride > 1)
        buffer_printf(out, "; one step in %s is kept", text_count(reduction->step_stride).text);
    buffer_add_string(out, "; a report on it has the whole run's totals for each rank, but its "
                           "other results can be wrong, so use the store or traces for those");
}

void reduced_record(struct report *report, const struct reduction *reduction, const bool *differs,
                    int64_t max_bytes)
{
    struct trace *trace = &report->trace;
    struct reduction_record record = {reduction, .max_bytes = max_bytes};
    struct buffer note = {0};
    size_t kept = 0;

    for (size_t rank = 0; rank < trace->ranks.count; rank++) {
        record.events += report->ranks[rank].events;
        if (differs[rank])
            record.differing[record.differing_count++] = (int)rank;
    }
    for (size_t i = 0; i < trace->notes.count; i++) {
        if (!text_after(trace_name(trace, trace->notes.items[i].text), NOTE_START))
            trace->notes.items[kept++] = trace->notes.items[i];
    }
    trace->notes.count = kept;
    trace->reduced.size = 0;
    add_json(&record, &trace->reduced);
    add_note_text(&record, &note);
    trace_note(trace, "", "%s", buffer_string(&note));
    trace_put_note_first(trace);
    trace->failed |= note.failed || trace->reduced.failed;
    buffer_free(&note);
}

/* The header is input, so values out of range are ignored. */
static void restore_rank(struct report *report, const struct json_value *row)
{
    uint64_t rank = (uint64_t)json_number_or(json_member(row, "rank"), -1);

    if (rank >= report->trace.ranks.count || report->trace.ranks.items[rank].left_out)
        return;
    for (size_t i = 0; i < ARRAY_LEN(totals); i++) {
        int64_t value = json_number_or(json_member(row, totals[i].key), -1);
        /* Counts get a lower cap than times and bytes, since they are later summed over all
         * ranks. */
        int64_t most = strchr(totals[i].key, '_') ? EVENT_MAX_NS : INT64_C(1) << 40;

        if (value >= 0 && value <= most)
            *total_at(report, rank, totals[i].offset) = value;
        else if (totals[i].offset == offsetof(struct rank_totals, fetch_bytes))
            report->ranks[rank].fetch_bytes = UNKNOWN;
    }
}

void reduced_restore_totals(struct report *report, bool is_selection)
{
    struct trace *trace = &report->trace;
    struct json_scan scan = {.recorded_depth = JSON_MAX_DEPTH};

    if (!trace->reduced.size)
        return;
    if (is_selection) {
        trace_note(trace, "",
                   "in a selection from a reduced timeline, the ranks' totals too count only what "
                   "was kept");
    } else if (trace->whole_ranks.size && json_scan_buffer(&scan, &trace->whole_ranks)) {
        JSON_EACH (row, scan.values.items)
            restore_rank(report, row);
    }
    trace->failed |= scan.fault == JSON_NO_MEMORY;
    free(scan.values.items);
}
