/* Describes a change to the job, whose effect on the step time replay.h predicts. */
#ifndef ANALYSIS_REPLAY_WHAT_IF_H
#define ANALYSIS_REPLAY_WHAT_IF_H

#include "analysis/links/slow_hosts.h"

/* The values of --exchange, in the order of enum exchange_kind. */
#define EXCHANGE_NAMES "ring|tree|butterfly|one-to-all"
#define CHANGE_MAX_LINKS 8

/* The algorithm that collectives use once the job is scaled. */
enum exchange_kind {
    EXCHANGE_RING,
    EXCHANGE_TREE,
    EXCHANGE_BUTTERFLY,
    EXCHANGE_ONE_TO_ALL,
};

/* Changes the speed of transfers between `host` and `peer`. The direction is as `host` sees it. */
struct link_change {
    int host, peer; /* -1 for any */
    enum direction direction;
    double speed; /* as a factor; 0 for no change */
};

/* Classes of transfer that can be made to take no time. */
enum {
    INSTANT_SMALL = 1,
    INSTANT_FETCHES = 2,
    INSTANT_OTHERS = 4,
};

/* All zeroes is no change. A new field must be added to what_if_key(). */
struct what_if {
    const bool *fixed;    /* by rank: true makes it work only as long as its peers; or NULL */
    const bool *mended;   /* by fault: true removes its delays (delays.h); or NULL */
    bool even_batches;    /* gives each part of a step its usual work, on every rank */
    bool usual_transfers; /* gives transfers the time that they take in steps without a delay */
    bool even_stages;     /* gives every pipeline stage the mean stage's work */
    bool without_idling;  /* removes the time that does not count as a stage's work */
    bool fast_launches;   /* removes the GPUs' waits for their hosts; see replay_find_starved() */
    double compute_speed; /* a factor, or 0 */
    double stage_speed;   /* the same, for the compute of `stage` alone */
    int stage;
    struct link_change links[CHANGE_MAX_LINKS];
    double network_speed;           /* a factor for all transfers between hosts, or 0 */
    const struct map *group_speeds; /* by transfer_channel(): a speed in thousandths; or NULL */
    unsigned instant;               /* INSTANT_* flags: these transfers take no time */
    int64_t ranks;                  /* scales the job to this many ranks, or 0 */
    enum exchange_kind exchange;    /* only with `ranks` */
};

struct step_model;

/* Returns a hash that is equal for equal changes, or 0 if this one changes nothing. `faults` is how
 * many entries of `mended` matter. */
uint64_t what_if_key(const struct what_if *change, const struct step_model *model, size_t faults);

#endif
