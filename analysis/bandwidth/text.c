/* Prints the tables of bandwidth.h for a terminal. */
#include <math.h>
#include <stdlib.h>

#include "analysis/bandwidth/bandwidth.h"
#include "analysis/bandwidth/time_series.h"
#include "analysis/render/columns.h"
#include "analysis/render/table.h"
#include "base/text.h"

#define MAX_ROWS 32
#define MAX_SIZE_ROWS 64

/* Returns NAN if the member is null or absent. */
static double number_at(const struct json_value *row, const char *key)
{
    const struct json_value *value = json_member(row, key);
    return json_is(value, JSON_NUMBER) ? strtod(value->text, NULL) : NAN;
}

/* Draws one series as a digit for each bin, in tenths of its peak, or a dot for no traffic. */
static void add_series_row(struct text_table *table, const struct json_value *row,
                           const double rates[SERIES_BINS])
{
    char digits[SERIES_BINS + 1] = "";
    struct buffer name = {0};
    double peak = 0;

    for (size_t i = 0; i < SERIES_BINS; i++)
        peak = fmax(peak, rates[i]);
    if (peak == 0)
        return;
    for (size_t i = 0; i < SERIES_BINS; i++)
        digits[i] = (char)(rates[i] > 0 ? '0' + (int)fmin(10 * rates[i] / peak, 9) : '.');
    if (json_is(json_member(row, "src"), JSON_STRING)) {
        json_add_text(&name, json_member(row, "src"));
        buffer_add_string(&name, " -> ");
        json_add_text(&name, json_member(row, "dst"));
    } else {
        json_add_text(&name, json_member(row, "kind"));
    }
    table_add(table, "%s", buffer_string(&name));
    table_add(table, "%s", text_rate(peak).text);
    table_add(table, "%s", digits);
    buffer_free(&name);
}

static bool is_shown(const struct json_value *row, bool of_links, const char *key)
{
    return json_is(json_member(row, "src"), JSON_STRING) == of_links && number_at(row, key) > 0;
}

/* Prints a line for each series of links, or of kinds. The rows of one series are consecutive. */
static void add_series(const struct json_value *rows, bool of_links, struct buffer *out)
{
    const char *key = of_links ? "transfer_bytes_per_s" : "bytes_per_s";
    struct text_table table = {.alignments = "lrl"};
    double rates[SERIES_BINS] = {0};
    size_t bin = 0;
    bool any = false;

    JSON_EACH (row, rows)
        any |= is_shown(row, of_links, key);
    if (!any)
        return;
    table_add_titles(&table,
                     of_links ? "link|peak|tenths of the peak" : "kind|peak|tenths of the peak");
    JSON_EACH (row, rows) {
        rates[bin] = is_shown(row, of_links, key) ? number_at(row, key) : 0;
        bin = (bin + 1) % SERIES_BINS;
        if (!bin)
            add_series_row(&table, row, rates);
    }
    buffer_printf(out, "\n%s over time, in intervals of %s\n",
                  of_links ? "Speed of large transfers on the slow and busiest links" : "Traffic",
                  text_duration(number_at(json_first(rows), "end_ns")).text);
    table_finish(&table, out);
}

/* Skips the table if nothing could be fitted, since a note already says what to record. */
static void add_fits(const struct json_value *result, struct buffer *out)
{
    const struct json_value *rows = json_member(result, "link_fits");
    bool any = false;

    JSON_EACH (row, rows)
        any |= !isnan(number_at(row, "latency_ns")) || !isnan(number_at(row, "bytes_per_s"));
    if (any)
        columns_add_text(
            out, result, "link_fits", "Latency and bandwidth, fitted across sizes",
            "from=src|to=dst|latency=latency_ns|clock error=error_ns|"
            "bandwidth=bytes_per_s|transfers|smallest=min_bytes|largest=max_bytes|basis",
            MAX_ROWS);
}

static void add_baseline(const struct json_value *result, struct buffer *out)
{
    const struct json_value *baseline = json_member(result, "baseline");
    double in_place = number_at(baseline, "in_place_peak_bytes_per_s");
    struct buffer heading = {0};

    if (!baseline)
        return;
    buffer_add_string(&heading, "Against the baseline ");
    json_add_text(&heading, json_member(baseline, "source"));
    buffer_printf(&heading, ", at best %s",
                  text_rate(number_at(baseline, "peak_bytes_per_s")).text);
    if (!isnan(in_place))
        buffer_printf(&heading, " (%s in place)", text_rate(in_place).text);
    if (json_first(json_member(result, "achieved"))) {
        columns_add_text(out, result, "achieved", buffer_string(&heading),
                         "operation=op|group|size=bytes|from=src|to=dst|rate=bytes_per_s|"
                         "baseline=baseline_bytes_per_s|achieved=achieved_share|basis",
                         MAX_SIZE_ROWS);
    } else {
        buffer_add_char(out, '\n');
        text_add_printable(out, buffer_string(&heading));
        buffer_add_char(out, '\n');
    }
    out->failed |= heading.failed;
    buffer_free(&heading);
}

void bandwidth_add_text(const struct json_value *result, struct buffer *out)
{
    columns_add_text(out, result, "slow_places", "Slow hosts and pairs",
                     "slow=kind|host|peer|direction|links|rate=bytes_per_s|"
                     "typical=typical_bytes_per_s|seen at=start_ns",
                     MAX_ROWS);
    add_fits(result, out);
    columns_add_text(
        out, result, "message_sizes", "By size, without waiting; collectives show bus bandwidth",
        "kind|up to=bytes|transfers|timed|mean time=mean_ns|rate=bytes_per_s|basis", MAX_SIZE_ROWS);
    add_series(json_member(result, "traffic_over_time"), false, out);
    add_series(json_member(result, "traffic_over_time"), true, out);
    columns_add_text(out, result, "input_waits", "Waits for input from another device or host",
                     "operation=name|from|count|waited=wait_ns|partner late=late_ns|mean=mean_ns|"
                     "longest=max_ns|on rank=rank|at=start_ns|non-blocking=async",
                     MAX_ROWS);
    add_baseline(result, out);
}
