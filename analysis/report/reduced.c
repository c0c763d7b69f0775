#include "analysis/report/reduced.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/report/json_writer.h"
#include "base/text.h"
#include "merge/codec/json_scan.h"

#define NOTE_START "the timeline was reduced"

#define MAX_DIFFERING 8

/* A total stands out if it is off the median by these parts of the larger, and of the run. */
#define MIN_DEVIATION 0.2
#define MIN_PART_OF_RUN 0.01

/* A total's score is its deviation as a part of the run. */
#define SLOW_LINK_SCORE 1.0
#define FAILURE_SCORE 2.0

#define TOTAL(key)                              \
    {                                           \
#key, offsetof(struct rank_totals, key) \
    }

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

static int compare_numbers(const void *left, const void *right)
{
    return COMPARE(*(const int64_t *)left, *(const int64_t *)right);
}

static bool has_total(const struct report *report, size_t rank, size_t offset)
{
    return report->ranks[rank].events && *total_at(report, rank, offset) != UNKNOWN;
}

/* Of two in the middle, the one that is not the straggler's is typical. */
static void score_total(const struct report *report, size_t offset, bool straggler_has_less,
                        int64_t *sorted, double *scores)
{
    double run_ns = (double)MAX(report->trace.duration_ns, 1);
    size_t count = 0;

    for (size_t rank = 0; rank < report->trace.ranks.count; rank++) {
        if (has_total(report, rank, offset))
            sorted[count++] = *total_at(report, rank, offset);
    }
    array_sort(sorted, count, sizeof(*sorted), compare_numbers);
    size_t middle = (count - !straggler_has_less) / 2;

    for (size_t rank = 0; count && rank < report->trace.ranks.count; rank++) {
        double typical = (double)sorted[middle];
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

static void score_ranks(const struct report *report, int64_t *sorted, double *scores)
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
    score_total(report, offsetof(struct rank_totals, wait_ns), true, sorted, scores);
    score_total(report, offsetof(struct rank_totals, comm_ns), true, sorted, scores);
    score_total(report, offsetof(struct rank_totals, compute_ns), false, sorted, scores);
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
    int64_t *sorted = calloc(count + 1, sizeof(*sorted));
    double *scores = calloc(count + 1, sizeof(*scores));
    bool *differs = sorted && scores ? calloc(count + 1, sizeof(*differs)) : NULL;

    if (differs) {
        score_ranks(report, sorted, scores);
        choose_highest(scores, count, differs);
    }
    free(sorted);
    free(scores);
    return differs;
}

struct account {
    const struct reduction *reduction;
    int64_t max_bytes, events;
    int differing[MAX_DIFFERING];
    size_t differing_count;
};

static void add_limit(struct buffer *out, const char *key, int64_t limit_ns)
{
    json_writer_number(out, key, limit_ns == INT64_MAX ? UNKNOWN : limit_ns);
}

static void add_json(const struct account *account, struct buffer *out)
{
    const struct reduction *reduction = account->reduction;

    buffer_add_char(out, '{');
    json_writer_number(out, "max_bytes", account->max_bytes);
    json_writer_number(out, "events", account->events);
    json_writer_number(out, "kept_events", reduction->kept_events);
    json_writer_number(out, "matches", reduction->matches);
    json_writer_number(out, "kept_matches", reduction->kept_matches);
    json_writer_numbers(out, "differing_ranks", account->differing, account->differing_count);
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

static void add_words(const struct account *account, struct buffer *out)
{
    const struct reduction *reduction = account->reduction;

    buffer_printf(out, NOTE_START " to fit %s, and has %s of %s events and %s of %s transfers; ",
                  text_bytes((double)account->max_bytes).text,
                  text_count(reduction->kept_events).text, text_count(account->events).text,
                  text_count(reduction->kept_matches).text, text_count(reduction->matches).text);
    add_folded(out, reduction->ordinary_ns);
    if (account->differing_count && reduction->differing_ns != reduction->ordinary_ns) {
        buffer_add_string(out, ", but on the ranks that differ (");
        text_add_ranges(out, account->differing, account->differing_count);
        buffer_add_string(out, ") ");
        add_folded(out, reduction->differing_ns);
    }
    if (reduction->rank_stride > 1)
        buffer_add_string(out, "; some ranks are left empty");
    if (reduction->step_stride > 1)
        buffer_printf(out, "; one step in %s is kept", text_count(reduction->step_stride).text);
    buffer_add_string(out, "; a report on it has the whole run's totals for each rank, but its "
                           "other answers can be wrong, so ask the store or traces for those");
}

void reduced_record(struct report *report, const struct reduction *reduction, const bool *differs,
                    int64_t max_bytes)
{
    struct trace *trace = &report->trace;
    struct account account = {reduction, .max_bytes = max_bytes};
    struct buffer words = {0};
    size_t kept = 0;

    for (size_t rank = 0; rank < trace->ranks.count; rank++) {
        account.events += report->ranks[rank].events;
        if (differs[rank])
            account.differing[account.differing_count++] = (int)rank;
    }
    for (size_t i = 0; i < trace->notes.count; i++) {
        if (!text_after(trace_name(trace, trace->notes.items[i].text), NOTE_START))
            trace->notes.items[kept++] = trace->notes.items[i];
    }
    trace->notes.count = kept;
    trace->reduced.size = 0;
    add_json(&account, &trace->reduced);
    add_words(&account, &words);
    trace_note(trace, "", "%s", buffer_string(&words));
    trace_put_note_first(trace);
    trace->failed |= words.failed || trace->reduced.failed;
    buffer_free(&words);
}

static void restore_rank(struct report *report, const struct json_value *row)
{
    uint64_t rank = (uint64_t)json_number_or(json_member(row, "rank"), -1);

    if (rank >= report->trace.ranks.count || report->trace.ranks.items[rank].left_out)
        return;
    for (size_t i = 0; i < ARRAY_LEN(totals); i++) {
        int64_t value = json_number_or(json_member(row, totals[i].key), -1);
        /* Counts are summed over the ranks. */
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
    trace->failed |= scan.fault == JSON_SCAN_NO_MEMORY;
    free(scan.values.items);
}
