/* Sums each kind of traffic, such as "nccl allreduce" or "copy to GPU (pinned)", by size and over
 * time. Not thread-safe. */
#ifndef ANALYSIS_BANDWIDTH_BY_SIZE_H
#define ANALYSIS_BANDWIDTH_BY_SIZE_H

#include "analysis/links/links.h"

enum traffic_family {
    TRAFFIC_MESSAGE,
    TRAFFIC_ONE_SIDED,
    TRAFFIC_COLLECTIVE,
    TRAFFIC_NETWORK_STEPS, /* sums of NCCL's steps, which have no single size */
    TRAFFIC_TO_GPU,
    TRAFFIC_TO_HOST,
    TRAFFIC_BETWEEN_GPUS,
};

/* Members that do not apply to the family are 0. */
struct traffic_kind {
    enum traffic_family family;
    enum library library;
    enum op op;
    uint32_t path; /* of a copy; the id of a name */
};

/* All zeroes is empty. */
struct by_size {
    ARRAY(struct kind_tally *) tallies;
    struct map by_key;
};

void by_size_free(struct by_size *kinds);

/* Uses only the sample's bytes, times, error, `timed` and `overstated`. `bus_factor` is 1, except
 * for a collective. */
int by_size_add(struct by_size *kinds, const struct trace *trace, struct traffic_kind kind,
                double bus_factor, const struct link_sample *sample, struct error *err);

/* Appends the table "message_sizes" to the result, and returns its number of rows. */
size_t by_size_write_sizes(struct by_size *kinds, struct report *report);

/* After that: appends each kind's rows to the open table "traffic_over_time". */
void by_size_write_series(const struct by_size *kinds, struct report *report);

#endif
