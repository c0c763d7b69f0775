/* The answer of `memory` for a terminal. */
#include "base/text.h"
#include "analysis/memory/memory.h"
#include "analysis/render/columns.h"

#define MAX_DEVICES 32
#define MAX_COURSES 8
#define MAX_HOLDERS 100
#define COURSE_WIDTH 60

static bool is_same_device(const struct json_value *row, const struct json_value *other)
{
    const struct json_value *a = json_member(row, "device"), *b = json_member(other, "device");

    return json_number_or(json_member(row, "rank"), 0) ==
               json_number_or(json_member(other, "rank"), 0) &&
           a->size == b->size && !memcmp(a->text, b->text, a->size);
}

/* Each character is the most that was held in its part of the trace. Returns the next device's
 * first point. */
static const struct json_value *add_bars(const struct json_value *answer,
                                         const struct json_value *first, struct buffer *out)
{
    static const char *const bars[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    const struct json_value *points = json_member(answer, "memory_course"), *point = first;
    int64_t width_ns = json_number_or(json_member(answer, "duration_ns"), 0) / COURSE_WIDTH + 1;
    int64_t most[COURSE_WIDTH] = {0}, peak = 1, held = 0;

    for (int i = 0; i < COURSE_WIDTH; i++) {
        for (most[i] = held; point && is_same_device(point, first) &&
                             (i + 1 == COURSE_WIDTH ||
                              json_number_or(json_member(point, "at_ns"), 0) / width_ns <= i);
             point = json_after(points, point)) {
            held = json_number_or(json_member(point, "bytes"), 0);
            most[i] = MAX(most[i], held);
        }
        peak = MAX(peak, most[i]);
    }
    for (int i = 0; i < COURSE_WIDTH; i++)
        buffer_add_string(out,
                          bars[most[i] > 0 ? 1 + (int)(7.0 * (double)most[i] / (double)peak) : 0]);
    return point;
}

static void add_courses(const struct json_value *answer, struct buffer *out)
{
    const struct json_value *point = json_first(json_member(answer, "memory_course"));
    struct buffer device = {0};

    if (point)
        buffer_printf(
            out, "\nCourse over the trace's %s, from nothing to each device's peak\n",
            text_duration((double)json_number_or(json_member(answer, "duration_ns"), 0)).text);
    for (int i = 0; point && i < MAX_COURSES; i++) {
        int64_t rank = json_number_or(json_member(point, "rank"), 0);

        device.size = 0;
        json_add_text(&device, json_member(point, "device"));
        buffer_add_string(out, "  ");
        point = add_bars(answer, point, out);
        buffer_printf(out, "  rank %lld ", (long long)rank);
        text_add_printable(out, buffer_string(&device));
        buffer_add_char(out, '\n');
    }
    if (point)
        buffer_add_string(out, "  and more, which --ranks chooses and --format json lists\n");
    out->failed |= device.failed;
    buffer_free(&device);
}

void memory_add_text(const struct json_value *answer, struct buffer *out)
{
    columns_add_text(out, answer, "memory", "Memory in use",
                     "rank|device|peak=peak_bytes|at=peak_at_ns|start=start_bytes|end=end_bytes|"
                     "reserved=reserved_bytes|source",
                     MAX_DEVICES);
    add_courses(answer, out);
    columns_add_text(out, answer, "memory_holders", "What held it at the peak",
                     "rank|device|bytes|share|allocations|scope|operation=op", MAX_HOLDERS);
}
