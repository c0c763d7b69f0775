#include "analysis/render/text.h"

#include <stdlib.h>

#include "analysis/render/columns.h"
#include "analysis/render/json.h"
#include "base/file.h"
#include "base/text.h"
#include "merge/codec/json_scan.h"

/* With more hosts, the links are a list instead of a matrix. */
#define MATRIX_MAX_HOSTS 8

/* A longer table is cut to its most interesting rows. Ranks and clocks are shown whole, in their
 * own order, up to MAX_UNCUT_ROWS. */
#define MAX_ROWS 32
#define MAX_UNCUT_ROWS 128

/* The score of a row that does not belong in a section. */
#define SKIP_ROW INT64_MAX

struct text_renderer {
    const struct report *report;
    const struct json_value *result;
    struct buffer *out;
    struct error *err;
    int rc; /* the first failure */
};

/* How to show one table of the result. */
struct text_section {
    const char *key;
    const char *titles, *alignments; /* as in table.h */
    void (*add_row)(struct text_table *table, const struct json_value *row);

    /* The rows with the lowest scores are shown, and ties keep their order. NULL scores all 0. */
    int64_t (*score)(const struct json_value *row);
    size_t max_rows;
};

struct scored_row {
    int64_t score;
    struct buffer json; /* a copy, since spilled rows are parsed a batch at a time */
};

/* The best rows of a section so far. */
struct shortlist {
    const struct text_section *section;
    size_t seen;
    struct scored_row rows[MAX_UNCUT_ROWS + 1]; /* the extra one takes the row that drops out */
};

static int shortlist_rows(void *context, const struct json_value *rows, struct error *err)
{
    struct shortlist *list = context;
    const struct text_section *section = list->section;

    (void)err;
    JSON_EACH (row, rows) {
        int64_t score = section->score ? section->score(row) : 0;

        if (score == SKIP_ROW)
            continue;
        size_t at = MIN(list->seen, section->max_rows);
        struct buffer json = list->rows[at].json;

        for (; at && score < list->rows[at - 1].score; at--)
            list->rows[at] = list->rows[at - 1];
        json.size = 0;
        if (at < section->max_rows)
            json_add_value(&json, row);
        list->rows[at] = (struct scored_row){score, json};
        list->seen++;
    }
    return 0;
}

/* Appends the heading and the table, or nothing if no row belongs in it. */
static void add_section(struct text_renderer *text, const char *heading,
                        const struct text_section *section)
{
    struct shortlist list = {.section = section};
    struct text_table table = {.alignments = section->alignments};
    struct json_scan scan = {.recorded_depth = JSON_MAX_DEPTH};

    if (text->rc == 0)
        text->rc = long_table_visit(text->report, text->result, section->key, shortlist_rows, &list,
                                    text->err);
    if (!list.seen)
        return;
    table_add_titles(&table, section->titles);
    for (size_t i = 0; i < MIN(list.seen, section->max_rows); i++) {
        if (json_scan_buffer(&scan, &list.rows[i].json))
            section->add_row(&table, scan.values.items);
        else
            text->out->failed = true;
    }
    buffer_add_string(text->out, heading);
    table_finish(&table, text->out);
    columns_add_cut_note(text->out, list.seen, section->max_rows);
    for (size_t i = 0; i <= section->max_rows; i++)
        buffer_free(&list.rows[i].json);
    free(scan.values.items);
}

/* Shows a table whole and in its own order if it is short enough, and otherwise its worst rows. */
static void add_whole_or_worst(struct text_renderer *text, struct text_section section,
                               const char *heading, const char *cut_heading)
{
    if (long_table_count(text->result, section.key) <= MAX_UNCUT_ROWS) {
        section.score = NULL;
        section.max_rows = MAX_UNCUT_ROWS;
    }
    add_section(text, section.score ? cut_heading : heading, &section);
}

static int64_t number_in(const struct json_value *row, const char *key)
{
    return json_number_or(json_member(row, key), UNKNOWN);
}

/* Empty for null. */
static struct path text_in(const struct json_value *row, const char *key)
{
    struct buffer text = {0};
    struct path copy;

    json_add_text(&text, json_member(row, key));
    text_copy(copy.text, sizeof(copy.text), buffer_string(&text));
    buffer_free(&text);
    return copy;
}

/* `value` is the member's JSON text, without quotes. */
static bool has(const struct json_value *row, const char *key, const char *value)
{
    return json_text_is(json_member(row, key), value);
}

/* Counts the rows in memory that have this value, or with `wanted` false, another value. */
static size_t count_rows(const struct text_renderer *text, const char *table, const char *key,
                         const char *value, bool wanted)
{
    const struct json_value *rows = json_member(text->result, table);
    size_t count = 0;

    JSON_EACH (row, rows)
        count += has(row, key, value) == wanted;
    return count;
}

static void add_rank(struct text_table *table, const struct json_value *row)
{
    columns_add_cells(table, row, "rank|host|events|lost");
    table_add(table, has(row, "end_code", "null") ? "%s" : "%s %s", text_in(row, "end").text,
              text_in(row, "end_code").text);
    columns_add_cells(table, row, "wait_ns");
}

static void add_gpu_rank(struct text_table *table, const struct json_value *row)
{
    add_rank(table, row);
    columns_add_cells(table, row, "kernels|compute_ns|comm_ns|overlap_ns|idle_ns");
}

/* Ranks in trouble come first. Then those that wait least, since the others wait for them. */
static int64_t score_rank(const struct json_value *row)
{
    int64_t wait_ns = CLAMP(number_in(row, "wait_ns"), 0, SKIP_ROW - 1);
    bool has_failed = has(row, "end", "signal") || has(row, "end", "lost") ||
                      (has(row, "end", "exit") && number_in(row, "end_code") > 0);
    bool lacks_events = number_in(row, "lost") > 0 || has(row, "clock", "null");

    return has_failed || lacks_events ? wait_ns - INT64_MAX : wait_ns;
}

static void add_ranks(struct text_renderer *text)
{
    struct text_section section = {
        "ranks", "rank|host|events|lost|end|waiting", "rlrrlr", add_rank, score_rank, MAX_ROWS};

    if (count_rows(text, "ranks", "compute_ns", "null", false)) {
        section.titles = "rank|host|events|lost|end|waiting|kernels|compute|comm|overlap|idle";
        section.alignments = "rlrrlrrrrrr";
        section.add_row = add_gpu_rank;
    }
    add_whole_or_worst(text, section, "\nRanks\n",
                       "\nRanks that failed or lost events, then those that wait least\n");
}

static void add_clock(struct text_table *table, const struct json_value *row)
{
    int64_t drift_ppb = number_in(row, "drift_ppb");

    columns_add_cells(table, row, "name|method|error_ns");
    table_add(table, drift_ppb == UNKNOWN ? "-" : "%+.1f ppm", (double)drift_ppb / 1000);
}

/* The largest error bound first. A clock without one is the worst of all. */
static int64_t score_clock(const struct json_value *row)
{
    return -json_number_or(json_member(row, "error_ns"), INT64_MAX);
}

static const struct text_section clocks_section = {
    "clocks", "host|method|error bound|drift", "llrr", add_clock, score_clock, MAX_ROWS};

/* A lower bound is marked with '>'. */
static void add_rate(struct text_table *table, const struct json_value *row, const char *key,
                     const char *suffix)
{
    const struct json_value *rate = json_member(row, key);

    if (json_is(rate, JSON_NUMBER))
        table_add(table, "%s%s%s", has(row, "basis", "lower_bound") ? ">" : "",
                  text_rate(strtod(rate->text, NULL)).text, suffix);
    else
        table_add(table, "-%s", suffix);
}

/* Relies on the links being sorted by source and then destination, in the order of the clocks. */
static void add_matrix(struct text_renderer *text, size_t host_count)
{
    const struct json_value *hosts = json_member(text->result, "clocks");
    const struct json_value *links = json_member(text->result, "links"), *link = json_first(links);
    char alignments[MATRIX_MAX_HOSTS + 2] = "l";
    struct text_table table = {.alignments = alignments};

    memset(alignments + 1, 'r', host_count);
    table_add(&table, "from \\ to");
    JSON_EACH (dst, hosts)
        table_add(&table, "%s  ", text_in(dst, "name").text);
    JSON_EACH (src, hosts) {
        columns_add_cells(&table, src, "name");
        JSON_EACH (dst, hosts) {
            if (link && !strcmp(text_in(link, "src").text, text_in(src, "name").text) &&
                !strcmp(text_in(link, "dst").text, text_in(dst, "name").text)) {
                add_rate(&table, link, "bytes_per_s", has(link, "slow", "true") ? " !" : "  ");
                link = json_after(links, link);
            } else {
                table_add(&table, "-  ");
            }
        }
    }
    buffer_add_string(text->out, "Bandwidth from host to host, without waiting\n");
    table_finish(&table, text->out);
}

static void add_link(struct text_table *table, const struct json_value *row)
{
    bool is_between_ranks = json_member(row, "src_name");

    columns_add_cells(table, row, is_between_ranks ? "src_name|dst_name" : "src|dst");
    columns_add_cells(table, row, "transfers|bytes");
    add_rate(table, row, "bytes_per_s", "");
    columns_add_cells(table, row, "slow");
}

/* Measured links come first, from the slowest, since a lower bound says little. */
static int64_t score_link(const struct json_value *row)
{
    const int64_t last = SKIP_ROW - 1;

    return has(row, "basis", "measured") ? json_number_or(json_member(row, "bytes_per_s"), last)
                                         : last;
}

static int64_t score_slow_link(const struct json_value *row)
{
    return has(row, "slow", "true") ? score_link(row) : SKIP_ROW;
}

static void add_link_list(struct text_renderer *text, const char *heading, const char *key,
                          int64_t (*score)(const struct json_value *row))
{
    add_section(text, heading,
                &(struct text_section){key, "from|to|transfers|bytes|rate| ", "llrrrl", add_link,
                                       score, MAX_ROWS});
}

static void add_host_links(struct text_renderer *text)
{
    size_t hosts = long_table_count(text->result, "clocks");
    size_t links = long_table_count(text->result, "links");

    if (!links) {
        buffer_add_string(text->out,
                          has(text->result, "links", "null")
                              ? "Links are unknown, since the traces name no hosts; give "
                                "--ranks-per-host or --hosts.\n"
                              : "No link was measured: the trace has no matched message, get, put "
                                "or NCCL network step, and no samples of TCP between its hosts.\n");
        return;
    }
    if (hosts <= MATRIX_MAX_HOSTS)
        add_matrix(text, hosts);
    else
        add_link_list(text, "Bandwidth from host to host, without waiting, slowest first\n",
                      "links", score_link);
    if (count_rows(text, "links", "basis", "lower_bound", true))
        buffer_add_string(text->out, "  > marks a lower bound: no transfer over 64 KiB could be "
                                     "timed apart from waiting.\n");
    if (count_rows(text, "links", "source", "sockets", true))
        buffer_add_string(text->out, "  Links without timed messages show what the job's TCP "
                                     "sockets sent.\n");
    if (links > 1)
        buffer_add_string(text->out, "  Links that use one network card at the same time each show "
                                     "their share of it.\n");
    if (hosts <= MATRIX_MAX_HOSTS)
        add_link_list(
            text,
            path_format("\nSlow links (!), %s\n", text_in(text->result, "slow_rule").text).text,
            "links", score_slow_link);
}

static void add_device_link(struct text_table *table, const struct json_value *row)
{
    /* "GPU-" and the first part of a UUID are enough to tell a host's devices apart. */
    const int shown = 12;

    columns_add_cells(table, row, "host_name");
    table_add(table, "%.*s", shown, text_in(row, "src").text);
    table_add(table, "%.*s", shown, text_in(row, "dst").text);
    columns_add_cells(table, row, "path|transfers|bytes|bytes_per_s");
}

static int64_t only_host_copies(const struct json_value *row)
{
    return has(row, "src", DEVICE_HOST) || has(row, "dst", DEVICE_HOST) ? 0 : SKIP_ROW;
}

static int64_t only_peer_copies(const struct json_value *row)
{
    return only_host_copies(row) == SKIP_ROW ? 0 : SKIP_ROW;
}

static void add_device_links(struct text_renderer *text)
{
    struct text_section section = {"device_links",   "host|from|to|path|transfers|bytes|rate",
                                   "llllrrr",        add_device_link,
                                   only_peer_copies, MAX_ROWS};

    add_section(text, "\nBandwidth from GPU to GPU\n", &section);
    section.score = only_host_copies;
    add_section(text, "\nBandwidth from host to GPU and back\n", &section);
}

static void add_mean(struct text_table *table, int64_t total_ns, int64_t count)
{
    int64_t mean_ns = count ? total_ns / count : 0;

    table_add(table, "%s", count ? text_duration((double)mean_ns).text : "-");
}

static void add_collective(struct text_table *table, const struct json_value *row)
{
    int64_t bytes = number_in(row, "bytes"), timed = number_in(row, "timed");

    columns_add_cells(table, row, "op");
    table_add(table, "%.8s", text_in(row, "group").text);
    table_add(table, "%s", text_in(row, "ranks").text);
    table_add(table, "%s%s", has(row, "bytes_rounded", "true") ? "<" : "",
              bytes == UNKNOWN ? "-" : text_bytes((double)bytes).text);
    columns_add_cells(table, row, "count");
    add_mean(table, number_in(row, "transfer_ns"), timed);
    add_mean(table, number_in(row, "wait_ns"), timed * number_in(row, "ranks"));
    add_rate(table, row, "alg_bytes_per_s", "");
    add_rate(table, row, "bus_bytes_per_s", "");
}

static void add_collectives(struct text_renderer *text)
{
    static const struct text_section section = {
        "collectives", "operation|group|ranks|size|count|mean time|mean wait|algorithm|bus",
        "llrrrrrrr", add_collective, .max_rows = MAX_ROWS};

    add_section(text, "\nCollectives, timed from the last rank's arrival\n", &section);
    if (count_rows(text, "collectives", "library", library_names[LIBRARY_MPI], true) &&
        !count_rows(text, "links", "source", "sockets", true))
        buffer_add_string(text->out, "  MPI does not show which links a collective uses, so its "
                                     "collectives add to no link.\n");
}

int render_text(const struct report *report, const struct json_value *result, unsigned parts,
                struct buffer *out, struct error *err)
{
    struct text_renderer text = {report, result, out, err, 0};

    if (parts & PART_DESCRIPTION) {
        json_add_text(out, json_member(result, "summary"));
        add_ranks(&text);
        add_whole_or_worst(&text, clocks_section, "\nClocks\n", "\nClocks, worst first\n");
        buffer_add_char(out, '\n');
    }
    if (parts & PART_TRAFFIC) {
        add_host_links(&text);
        add_link_list(&text, "\nNCCL's network from rank to rank, without waiting, slowest first\n",
                      "rank_links", score_link);
        add_device_links(&text);
        add_collectives(&text);
    }
    return text.rc;
}
