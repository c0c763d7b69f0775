/* What a replay does otherwise than the recorded job. */
#ifndef ANALYSIS_DIAGNOSE_WHAT_IF_H
#define ANALYSIS_DIAGNOSE_WHAT_IF_H

#include "analysis/links/slow_hosts.h"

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

#endif
