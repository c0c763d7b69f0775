/* Each kind of traffic by size and over time. */
#ifndef ANALYSIS_TRAFFIC_KINDS_H
#define ANALYSIS_TRAFFIC_KINDS_H

#include "analysis/traffic_sample.h"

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
struct traffic_kinds {
    ARRAY(struct kind_tally *) tallies;
    struct map by_key;
};

void traffic_kinds_free(struct traffic_kinds *kinds);

/* `ranks` matters only to a collective. */
int traffic_kinds_add(struct traffic_kinds *kinds, const struct trace *trace,
                      struct traffic_kind kind, int64_t ranks, const struct traffic_sample *sample,
                      struct error *err);

/* Adds the table "message_sizes", and returns its number of rows. */
size_t traffic_kinds_answer_sizes(struct traffic_kinds *kinds, struct report *report);

/* Adds the rows of "traffic_over_time" to the table at hand. */
void traffic_kinds_answer_courses(struct traffic_kinds *kinds, struct report *report);

#endif
