/* Each kind of traffic by size and over time. */
#ifndef ANALYSIS_BANDWIDTH_BY_SIZE_H
#define ANALYSIS_BANDWIDTH_BY_SIZE_H

#include "analysis/bandwidth/sample.h"

enum traffic_family {
    TRAFFIC_MESSAGE,
    TRAFFIC_ONE_SIDED,
    TRAFFIC_COLLECTIVE,
    TRAFFIC_STEPS_OF_NCCL, /* sums of steps, which have no one size */
    TRAFFIC_TO_GPU,
    TRAFFIC_TO_HOST,
    TRAFFIC_BETWEEN_GPUS,
};

/* What its family has no use for is 0. */
struct traffic_kind {
    enum traffic_family family;
    enum library library;
    enum op op;
    uint32_t path; /* a name */
};

struct kind_tally;

/* All zeroes is empty. */
struct by_size {
    ARRAY(struct kind_tally *) tallies;
    struct map by_key;
};

void by_size_free(struct by_size *kinds);

/* `ranks` matters only to a collective. */
int by_size_add(struct by_size *kinds, const struct trace *trace, struct traffic_kind kind,
                int64_t ranks, const struct transfer_sample *sample, struct error *err);

/* Adds the table "message_sizes", and returns its number of rows. */
size_t by_size_answer_sizes(struct by_size *kinds, struct report *report);

/* Adds the rows of "traffic_over_time" to the table at hand. */
void by_size_answer_courses(struct by_size *kinds, struct report *report);

#endif
