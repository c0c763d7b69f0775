#include "analysis/top/tables.h"

#include <math.h>
#include <regex.h>
#include <stdlib.h>

#include "analysis/report/json_writer.h"

#define BRIEF_ROWS 20

/* A row's place in the tree of chosen rows. */
struct row_node {
    uint32_t first_child, next;
    bool is_chosen;
};

struct top_listing {
    const struct top_table *table;
    const struct top_request *request;
    enum top_sort sort;
    bool brief;
    regex_t match;
    double all_ns;
    bool has_gpu_time;
    uint32_t *order;
    struct row_node *nodes;
    struct buffer text, *out;
};

static int compile(regex_t *regex, const char *match, struct error *err)
{
    int status = regcomp(regex, match, REG_EXTENDED | REG_NOSUB);
    char why[128];

    if (!status)
        return 0;
    regerror(status, regex, why, sizeof(why));
    return error_set(err, -EINVAL, "--match '%s' is not a regular expression: %s", match, why);
}

int top_tables_check_match(const char *match, struct error *err)
{
    regex_t regex;
    int rc = compile(&regex, match, err);

    if (rc == 0)
        regfree(&regex);
    return rc;
}

static double sort_value(const struct top_row *row, enum top_sort sort)
{
    const struct top_sums *sums = &row->sums;
    const double figures[] = {
        [TOP_SORT_TOTAL] = (double)sums->total_ns,
        [TOP_SORT_SELF] = (double)sums->self_ns,
        [TOP_SORT_CALLS] = (double)sums->calls,
        [TOP_SORT_MIN] = (double)sums->min_ns,
        [TOP_SORT_MAX] = (double)sums->max_ns,
        [TOP_SORT_MEAN] = (double)sums->all_calls_ns / (double)MAX(sums->calls, 1),
        [TOP_SORT_SHARE] = (double)sums->total_ns,
        [TOP_SORT_GPU] = (double)sums->gpu_ns,
        [TOP_SORT_BYTES] = (double)sums->bytes,
        [TOP_SORT_FLOPS] = (double)sums->flops,
        [TOP_SORT_SPREAD] = (double)(sums->rank_max_ns - sums->rank_min_ns),
        [TOP_SORT_CHANGE] = fabs((double)(sums->total_ns - row->against_ns)),
        [TOP_SORT_NAME] = 0,
    };
    return figures[sort];
}

static int compare_rows(const void *left, const void *right, void *context)
{
    const struct top_listing *listing = context;
    const struct top_row *rows = listing->table->rows.items;
    const struct top_row *a = &rows[*(const uint32_t *)left], *b = &rows[*(const uint32_t *)right];
    const struct string_table *names = &listing->table->names;
    double of_a = sort_value(a, listing->sort), of_b = sort_value(b, listing->sort);
    int order = COMPARE(of_b, of_a);

    if (!order && listing->sort != TOP_SORT_NAME)
        order = COMPARE(b->sums.total_ns, a->sums.total_ns);
    if (!order)
        order = COMPARE(a->depth, b->depth);
    for (; !order && a != b; a = &rows[a->parent], b = &rows[b->parent]) {
        order = strverscmp(string_table_get(names, a->name), string_table_get(names, b->name));
        if (!order)
            order =
                strcmp(string_table_get(names, a->category), string_table_get(names, b->category));
    }
    return order;
}

static void add_path(struct top_listing *listing, const struct top_row *row, char separator)
{
    struct buffer *text = &listing->text;

    if (row->parent) {
        add_path(listing, &listing->table->rows.items[row->parent], separator);
        buffer_add_char(text, separator);
    }
    size_t start = text->size;

    buffer_add_string(text, string_table_get(&listing->table->names, row->name));
    for (size_t i = start; separator == ';' && i < text->size; i++)
        text->data[i] = (char)(text->data[i] == ';' ? ':' : text->data[i]);
}

/* Returns the row's name with those of its parents, valid until the next call. In folded stacks, a
 * semicolon within a name becomes a colon. */
static const char *path_of(struct top_listing *listing, const struct top_row *row, char separator)
{
    listing->text.size = 0;
    add_path(listing, row, separator);
    return buffer_string(&listing->text);
}

static bool passes(struct top_listing *listing, const struct top_row *row)
{
    const struct top_request *request = listing->request;

    return (row->sums.calls || row->sums.gpu_ns || row->against_calls) &&
           MAX(row->sums.total_ns, row->against_ns) >= request->min_ns &&
           (!request->match || !regexec(&listing->match, path_of(listing, row, '/'), 0, NULL, 0));
}

/* Chooses rows in sorted order up to the limit, each with its parents, and links them into a tree.
 * Returns how many rows pass the filters but are left out. */
static int64_t choose(struct top_listing *listing, size_t count, int64_t limit)
{
    const struct top_row *rows = listing->table->rows.items;
    struct row_node *nodes = listing->nodes;
    int64_t chosen = 0, left_out = 0;

    for (size_t i = 0; i < count; i++) {
        uint32_t at = listing->order[i];

        if (nodes[at].is_chosen || !passes(listing, &rows[at]))
            continue;
        if (limit && chosen >= limit) {
            left_out++;
            continue;
        }
        for (; at && !nodes[at].is_chosen; at = rows[at].parent, chosen++)
            nodes[at].is_chosen = true;
    }
    for (size_t i = count; i-- > 0;) {
        uint32_t at = listing->order[i];

        if (nodes[at].is_chosen) {
            nodes[at].next = nodes[rows[at].parent].first_child;
            nodes[rows[at].parent].first_child = at;
        }
    }
    return left_out;
}

static void add_main_figures(const struct top_listing *listing, const struct top_sums *sums)
{
    struct buffer *out = listing->out;

    json_writer_number(out, "calls", sums->calls);
    json_writer_number(out, "total_ns", sums->total_ns);
    json_writer_number(out, "self_ns", sums->self_ns);
    json_writer_number(out, "min_ns", sums->calls ? sums->min_ns : UNKNOWN);
    json_writer_number(out, "max_ns", sums->calls ? sums->max_ns : UNKNOWN);
    json_writer_number(out, "mean_ns", sums->calls ? sums->all_calls_ns / sums->calls : UNKNOWN);
    json_writer_real(out, "share",
                     listing->all_ns > 0 ? (double)sums->total_ns / listing->all_ns : NAN);
    json_writer_number(out, "bytes", sums->bytes ? sums->bytes : UNKNOWN);
    json_writer_rate(out, "flops", sums->flops ? (double)sums->flops : NAN);
    json_writer_number(out, "rank_min_ns", sums->ranks ? sums->rank_min_ns : UNKNOWN);
    json_writer_number(out, "rank_max_ns", sums->ranks ? sums->rank_max_ns : UNKNOWN);
    json_writer_number(out, "slowest_rank", sums->ranks ? sums->slowest_rank : UNKNOWN);
}

static void add_row(struct top_listing *listing, const struct top_row *row)
{
    const struct string_table *names = &listing->table->names;
    const struct top_sums *sums = &row->sums;
    int64_t change_ns = sums->total_ns - row->against_ns;
    struct buffer *out = listing->out;

    json_writer_row(out);
    json_writer_text(out, "name", path_of(listing, row, '/'));
    json_writer_text(out, "category", string_table_get(names, row->category));
    add_main_figures(listing, sums);
    if (listing->brief)
        return;
    json_writer_number(out, "ranks", sums->ranks);
    json_writer_number(out, "gpu_ns", listing->has_gpu_time ? sums->gpu_ns : UNKNOWN);
    json_writer_number(out, "self_gpu_ns", listing->has_gpu_time ? sums->self_gpu_ns : UNKNOWN);
    if (listing->table->is_tree) {
        listing->text.size = 0;
        buffer_printf(&listing->text, "%*s%s", 2 * ((int)row->depth - 1), "",
                      string_table_get(names, row->name));
        json_writer_number(out, "depth", row->depth);
        json_writer_text(out, "label", buffer_string(&listing->text));
    }
    if (listing->table->has_against) {
        json_writer_number(out, "against_calls", row->against_calls);
        json_writer_number(out, "against_ns", row->against_ns);
        json_writer_number(out, "change_ns", change_ns);
        json_writer_real(out, "change_share",
                         row->against_ns ? (double)change_ns / (double)row->against_ns : NAN);
    }
}

static void add_stack(struct top_listing *listing, const struct top_row *row)
{
    if (!row->sums.self_ns || !passes(listing, row))
        return;
    json_writer_row(listing->out);
    json_writer_text(listing->out, "stack", path_of(listing, row, ';'));
    json_writer_number(listing->out, "self_ns", row->sums.self_ns);
}

static void add_below(struct top_listing *listing, uint32_t parent)
{
    for (uint32_t at = listing->nodes[parent].first_child; at; at = listing->nodes[at].next) {
        (listing->request->folded ? add_stack : add_row)(listing, &listing->table->rows.items[at]);
        add_below(listing, at);
    }
}

static void add_totals(const struct top_listing *listing, int64_t all_ns, int64_t left_out)
{
    static const char *const names[] = {"", "kernel", "op", "scope", "line", "device"};
    const struct top_table *table = listing->table;
    const char *time = table->by == TOP_BY_DEVICE && !listing->request->cpu ? "both" : "cpu";

    if (listing->request->gpu || table->by == TOP_BY_KERNEL)
        time = "gpu";
    json_writer_text(listing->out, "by", names[table->by]);
    json_writer_text(listing->out, "time", time);
    json_writer_number(listing->out, "total_ns", all_ns);
    json_writer_number(listing->out, "rows_left_out", left_out);
}

static void list(struct top_listing *listing)
{
    const struct top_table *table = listing->table;
    size_t count = table->rows.count ? table->rows.count - 1 : 0;
    int64_t all_ns = 0;

    for (uint32_t i = 0; i < count; i++) {
        listing->order[i] = i + 1;
        top_add_up(&all_ns, table->rows.items[i + 1].sums.self_ns);
        listing->has_gpu_time |= table->rows.items[i + 1].sums.gpu_ns > 0;
    }
    listing->all_ns = (double)all_ns;
    qsort_r(listing->order, count, sizeof(*listing->order), compare_rows, listing);
    int64_t left_out =
        choose(listing, count, listing->brief ? BRIEF_ROWS : listing->request->limit);

    json_writer_table(listing->out, listing->request->folded ? "stacks" : "top");
    add_below(listing, 0);
    json_writer_end_table(listing->out);
    if (!listing->brief)
        add_totals(listing, all_ns, left_out);
}

int top_tables_write(const struct top_table *table, const struct top_request *request, bool brief,
                     struct buffer *out, struct error *err)
{
    struct top_listing listing = {table, request, request->sort, brief, .out = out};
    int rc = request->match ? compile(&listing.match, request->match, err) : 0;

    if (rc < 0)
        return rc;
    if (listing.sort == TOP_SORT_AUTO)
        listing.sort = table->has_against ? TOP_SORT_CHANGE : TOP_SORT_TOTAL;
    listing.order = calloc(table->rows.count + 1, sizeof(*listing.order));
    listing.nodes = calloc(table->rows.count + 1, sizeof(*listing.nodes));
    if (listing.order && listing.nodes)
        list(&listing);
    if (!listing.order || !listing.nodes || listing.text.failed)
        rc = error_no_memory(err);
    if (request->match)
        regfree(&listing.match);
    free(listing.order);
    free(listing.nodes);
    buffer_free(&listing.text);
    return rc;
}
