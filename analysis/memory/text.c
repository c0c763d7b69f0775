/* Prints the result of `memory` for a terminal. */
#include "base/text.h"
#include "analysis/memory/memory.h"
#include "analysis/render/columns.h"

#define MAX_DEVICES 32
#define MAX_SERIES 8
#define MAX_OWNERS 100
#define CHART_WIDTH 60

static bool is_same_device(const struct json_value *row, const struct json_value *other)
{
    const struct json_value *a = json_member(row, "device"), *b = json_member(other, "device");

    return json_number_or(json_member(row, "rank"), 0) ==
               json_number_or(json_member(other, "rank"), 0) &&
           a->size == b->size && !memcmp(a->text, b->text, a->size);
}

/* Draws one device's chart. Each character shows the most memory held in its part of the trace.
 * Returns the next device's first point. */
static const struct json_value *add_bars(const struct json_value *result,
                                         const struct json_value *first, struct buffer *out)
{
    static const char *const bars[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    const struct json_value *points = json_member(result, "memory_course"), *point = first;
    int64_t width_ns = json_number_or(json_member(result, "duration_ns"), 0) / CHART_WIDTH + 1;
    int64_t most[CHART_WIDTH] = {0}, peak = 1, held = 0;

    for (int i = 0; i < CHART_WIDTH; i++) {
        for (most[i] = held; point && is_same_device(point, first) &&
                             (i + 1 == CHART_WIDTH ||
                              json_number_or(json_member(point, "at_ns"), 0) / width_ns <= i);
             point = json_after(points, point)) {
            held = json_number_or(json_member(point, "bytes"), 0);
            most[i] = MAX(most[i], held);
        }
        peak = MAX(peak, most[i]);
    }
    for (int i = 0; i < CHART_WIDTH; i++)
        buffer_add_string(out,
                          bars[most[i] > 0 ? 1 + (int)(7.0 * (double)most[i] / (double)peak) : 0]);
    return point;
}

static void add_series(const struct json_value *result, struct buffer *out)
{
    const struct json_value *point = json_first(json_member(result, "memory_course"));

    if (point)
        buffer_printf(
            out, "\nMemory over the trace's %s, from zero to each device's peak\n",
            text_duration((double)json_number_or(json_member(result, "duration_ns"), 0)).text);
    for (int i = 0; point && i < MAX_SERIES; i++) {
        const struct json_value *first = point;

        buffer_add_string(out, "  ");
        point = add_bars(result, first, out);
        buffer_printf(out, "  rank %lld ",
                      (long long)json_number_or(json_member(first, "rank"), 0));
        columns_add_member(out, first, "device");
        buffer_add_char(out, '\n');
    }
    if (point)
        buffer_add_string(out,
                          "  and more; select them with --ranks, or list all with --format json\n");
}

void memory_add_text(const struct json_value *result, struct buffer *out)
{
    columns_add_text(out, result, "memory", "Memory in use",
                     "rank|device|peak=peak_bytes|at=peak_at_ns|start=start_bytes|end=end_bytes|"
                     "reserved=reserved_bytes|source",
                     MAX_DEVICES);
    add_series(result, out);
    columns_add_text(out, result, "memory_holders", "What held it at the peak",
                     "rank|device|bytes|share|allocations|scope|operation=op", MAX_OWNERS);
}
