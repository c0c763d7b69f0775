/* Runs the job again on paper: each rank does its recorded work, and each operation waits for its
 * partners and then takes the mean time of its kind. */
#ifndef ANALYSIS_PACE_REPLAY_H
#define ANALYSIS_PACE_REPLAY_H

#include "analysis/pace/model.h"
#include "analysis/slow_places.h"

#define EXCHANGE_NAMES "ring|tree|butterfly|one-to-all"
#define CHANGE_MAX_LINKS 8

enum exchange {
    EXCHANGE_RING,
    EXCHANGE_TREE,
    EXCHANGE_BUTTERFLY,
    EXCHANGE_ONE_TO_ALL,
};

struct link_change {
    int host, peer; /* -1 for any */
    enum direction direction;
    double speed; /* as a factor; 0 for no change */
};

/* Transfers that take no time. */
enum {
    FREE_SMALL = 1,
    FREE_FETCHES = 2,
    FREE_OTHERS = 4,
};

/* All zeroes is none. */
struct change {
    const bool *mended; /* by rank: it works as long as its peers */
    bool even_stages;
    double compute_speed;
    struct link_change links[CHANGE_MAX_LINKS];
    unsigned free;
    int64_t ranks; /* of the whole job */
    enum exchange exchange;
};

struct replay;

/* Borrows the model. NULL when out of memory. */
struct replay *replay_create(const struct model *model);
void replay_destroy(struct replay *replay);

/* The mean of the steady steps, as replayed. */
double replay_run(struct replay *replay, const struct change *change);

/* The measured step, changed in the ratio in which the replayed one changes. */
int64_t replay_predict(struct replay *replay, const struct change *change);

/* What gives a slow place the typical rate. */
struct link_change replay_mend_place(const struct model *model, const struct slow_place *place);

/* The median work in a step of a stage's ranks, or with -1 the mean of that over all stages. */
int64_t replay_stage_work(const struct replay *replay, int stage);

#endif
