#include "store/planes.h"

#include <stdlib.h>

/* A row of three bytes asks for forty in memory. A full batch has far fewer rows. */
#define MAX_ROWS (1 << 20)

static bool read_further(ProtobufCBinaryData plane, size_t *at, uint64_t *bits)
{
    for (int shift = 14; shift < 64 && *at < plane.len; shift += 7) {
        uint8_t byte = plane.data[(*at)++];

        *bits |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

static bool read_values(const ProtobufCBinaryData planes[PLANE_COUNT], size_t rows,
                        uint64_t *values)
{
    size_t second = 0, further = 0;

    for (size_t i = 0; i < rows; i++) {
        uint64_t bits = planes[0].data[i];

        if (bits > 0x7f) {
            if (second == planes[1].len)
                return false;
            uint64_t byte = planes[1].data[second++];

            bits = (bits & 0x7f) | (byte & 0x7f) << 7;
            if (byte > 0x7f && !read_further(planes[2], &further, &bits))
                return false;
        }
        values[i] = bits;
    }
    return second == planes[1].len && further == planes[2].len;
}

static uint64_t unzigzag(uint64_t bits)
{
    return bits >> 1 ^ -(bits & 1);
}

static bool has_rows(const ProtobufCBinaryData *planes, size_t plane_count, size_t rows)
{
    return plane_count == PLANE_COUNT && planes[0].len == rows;
}

static bool read_planes(Ct__Columns *c, size_t rows)
{
    uint64_t *starts = (uint64_t *)c->start_ns, *durations = (uint64_t *)c->duration_ns;
    struct last_durations last = {0};

    /* The starts lend their room to the names first. */
    if (!read_values(c->name_planes, rows, starts))
        return false;
    for (size_t i = 0; i < rows; i++)
        c->name[i] = (uint32_t)starts[i];
    if (!read_values(c->start_planes, rows, starts) ||
        !read_values(c->duration_planes, rows, durations))
        return false;
    for (size_t i = 0; i < rows; i++) {
        int64_t *last_ns = last_duration_of(&last, c->name[i]);

        starts[i] = unzigzag(starts[i]);
        durations[i] = (uint64_t)*last_ns + unzigzag(durations[i]);
        *last_ns = (int64_t)durations[i];
    }
    return true;
}

static bool read_runs(Ct__Columns *c, size_t rows)
{
    size_t row = 0;

    for (size_t at = 0; at + RUN_VALUES <= c->n_runs; at += RUN_VALUES) {
        uint64_t run[RUN_VALUES];

        memcpy(run, &c->runs[at], sizeof(run));
        if (run[RUN_ROWS] > rows - row)
            return false;
        for (size_t end = row + run[RUN_ROWS]; row < end; row++) {
            c->process[row] = (uint32_t)run[RUN_PROCESS];
            c->thread[row] = (uint32_t)run[RUN_THREAD];
            c->kind[row] = (uint32_t)run[RUN_KIND];
            c->present[row] = run[RUN_PRESENT];
        }
    }
    return row == rows && c->n_runs % RUN_VALUES == 0;
}

/* Gives an empty member its rows, which are freed with the message. */
#define PROVIDE(c, member, rows)                                                           \
    (!(c)->member && ((c)->member = message_allocate(c, (rows) * sizeof(*(c)->member))) && \
     ((c)->n_##member = (rows)))

bool planes_expand(Ct__Columns *c)
{
    if (!c->n_runs && !c->n_name_planes && !c->n_start_planes && !c->n_duration_planes)
        return true;
    size_t rows = c->n_name_planes == PLANE_COUNT ? c->name_planes[0].len : 0;

    return rows && rows <= MAX_ROWS && has_rows(c->start_planes, c->n_start_planes, rows) &&
           has_rows(c->duration_planes, c->n_duration_planes, rows) && PROVIDE(c, process, rows) &&
           PROVIDE(c, thread, rows) && PROVIDE(c, kind, rows) && PROVIDE(c, present, rows) &&
           PROVIDE(c, name, rows) && PROVIDE(c, start_ns, rows) && PROVIDE(c, duration_ns, rows) &&
           read_runs(c, rows) && read_planes(c, rows);
}
