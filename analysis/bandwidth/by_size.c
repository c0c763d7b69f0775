#include "analysis/bandwidth/by_size.h"

#include <math.h>
#include <stdlib.h>

#include "analysis/bandwidth/link_fit.h"
#include "analysis/bandwidth/time_series.h"
#include "analysis/report/json_writer.h"

struct size_tally {
    int64_t transfers, bytes;
    int64_t timed, time_ns, error_ns; /* of the timed transfers */
    double bus_bytes; /* of those too; only collectives add fractions, and their order is fixed */
    bool overstated;
};

struct kind_tally {
    struct buffer name; /* NUL-terminated */
    struct size_tally sizes[SIZE_CLASSES];
    struct bandwidth_series series;
};

void by_size_free(struct by_size *kinds)
{
    MAP_EACH (slot, &kinds->by_key) {
        struct kind_tally *tally = slot->pointer;

        if (tally)
            buffer_free(&tally->name);
        free(tally);
    }
    map_free(&kinds->by_key);
    free(kinds->tallies.items);
}

static void add_name(struct buffer *out, const struct trace *trace, struct traffic_kind kind)
{
    static const char *const words[] = {
        [TRAFFIC_MESSAGE] = "message",
        [TRAFFIC_NETWORK_STEPS] = "network",
        [TRAFFIC_TO_GPU] = "to GPU",
        [TRAFFIC_TO_HOST] = "to host",
        [TRAFFIC_BETWEEN_GPUS] = "between GPUs",
    };
    const char *word = words[kind.family] ? words[kind.family] : op_name(kind.op);

    if (kind.family >= TRAFFIC_TO_GPU)
        buffer_printf(out, "copy %s (%s)", word, trace_name(trace, kind.path));
    else if (kind.family == TRAFFIC_ONE_SIDED)
        buffer_add_string(out, word);
    else
        buffer_printf(out, "%s %s", library_names[kind.library], word);
    buffer_string(out);
}

static struct kind_tally *tally_for(struct by_size *kinds, const struct trace *trace,
                                    struct traffic_kind kind)
{
    uint64_t key = (uint64_t)kind.path << 32 | kind.op << 16 | kind.library << 8 | kind.family;
    struct kind_tally *tally = map_find_or_add(&kinds->by_key, key, sizeof(*tally));

    if (!tally || tally->name.size)
        return tally;
    add_name(&tally->name, trace, kind);
    return !tally->name.failed && ARRAY_PUSH(kinds->tallies, tally) ? tally : NULL;
}

int by_size_add(struct by_size *kinds, const struct trace *trace, struct traffic_kind kind,
                double bus_factor, const struct link_sample *sample, struct error *err)
{
    struct kind_tally *tally = tally_for(kinds, trace, kind);

    if (!tally)
        return error_no_memory(err);
    bandwidth_series_add(tally->series.bytes, trace, sample->bytes, sample->start_ns,
                         sample->end_ns);
    if (kind.family == TRAFFIC_NETWORK_STEPS)
        return 0;
    struct size_tally *size = &tally->sizes[size_class_of(sample->bytes)];

    size->transfers++;
    rate_accumulate(&size->bytes, sample->bytes);
    if (!sample->timed)
        return 0;
    size->timed++;
    size->overstated |= sample->overstated;
    size->bus_bytes += (double)sample->bytes * bus_factor;
    rate_accumulate(&size->time_ns, link_sample_ns(sample));
    rate_accumulate(&size->error_ns, sample->error_ns);
    return 0;
}

static int compare_names(const void *left, const void *right)
{
    const struct kind_tally *const *a = left, *const *b = right;
    return strcmp((*a)->name.data, (*b)->name.data);
}

/* If the clock error is too large for a measurement, it is added to the time, which gives a lower
 * bound. */
static void add_size(const char *kind, size_t class, const struct size_tally *size,
                     struct buffer *out)
{
    bool exact = size->error_ns <= size->time_ns / DOUBT_DIVISOR;
    double time_ns = (double)(size->time_ns + (exact ? 0 : size->error_ns));
    enum basis basis = exact && !size->overstated ? BASIS_MEASURED : BASIS_LOWER_BOUND;

    json_writer_row(out);
    json_writer_text(out, "kind", kind);
    json_writer_number(out, "bytes", class ? INT64_C(1) << (class - 1) : 0);
    json_writer_number(out, "transfers", size->transfers);
    json_writer_number(out, "total_bytes", size->bytes);
    json_writer_number(out, "timed", size->timed);
    json_writer_number(out, "mean_ns", size->timed ? size->time_ns / size->timed : UNKNOWN);
    json_writer_rate(out, "bytes_per_s",
                     size->bus_bytes > 0 && time_ns > 0 ? size->bus_bytes / time_ns * 1e9 : NAN);
    json_writer_text(out, "basis", size->timed ? basis_name(basis) : NULL);
}

size_t by_size_write_sizes(struct by_size *kinds, struct report *report)
{
    size_t rows = 0;

    ARRAY_SORT(kinds->tallies, compare_names);
    json_writer_table(&report->result, "message_sizes");
    for (size_t i = 0; i < kinds->tallies.count; i++) {
        const struct kind_tally *tally = kinds->tallies.items[i];

        for (size_t class = 0; class < SIZE_CLASSES; class ++) {
            if (!tally->sizes[class].transfers)
                continue;
            add_size(tally->name.data, class, &tally->sizes[class], &report->result);
            rows++;
        }
    }
    json_writer_end_table(&report->result);
    return rows;
}

void by_size_write_series(const struct by_size *kinds, struct report *report)
{
    static const struct bandwidth_series empty;

    for (size_t i = 0; i < kinds->tallies.count; i++) {
        const struct kind_tally *tally = kinds->tallies.items[i];

        /* Skip kinds that moved nothing, such as barriers. */
        if (memcmp(&tally->series, &empty, sizeof(empty)) != 0)
            bandwidth_series_write(&tally->series, tally->name.data, NULL, report);
    }
}
