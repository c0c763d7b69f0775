/* The table of the kinds of finding, and what their finders share.
 *
 * To add a kind, give it a row in FINDING_TABLE and define find_KIND() in a file of this folder.
 * That function looks at the adviser's model, and calls finding_add() for each problem that it
 * sees. lost_events.c is a short example. Finders run one after another, on one thread. */
#ifndef ANALYSIS_DIAGNOSE_FINDINGS_ADVISER_H
#define ANALYSIS_DIAGNOSE_FINDINGS_ADVISER_H

#include "analysis/stragglers/stragglers.h"
#include "base/text.h"

/* A row is the `kind` in the JSON, and when such a finding is listed. Findings with equal savings
 * keep the order of the rows. */
#define FINDING_TABLE(X)                    \
    X(slow_link, LIST_ALWAYS)               \
    X(straggler, LIST_ALWAYS)               \
    X(checkpoint, LIST_ALWAYS)              \
    X(garbage_collection, LIST_ALWAYS)      \
    X(stall, LIST_ALWAYS)                   \
    X(slowdown, LIST_ALWAYS)                \
    X(uneven_batches, LIST_ALWAYS)          \
    X(network_path, LIST_ALWAYS)            \
    X(small_messages, LIST_IF_WORTH)        \
    X(remote_fetch, LIST_IF_WORTH)          \
    X(pageable_copies, LIST_IF_WORTH)       \
    X(exposed_copies, LIST_IF_WORTH)        \
    X(launch_bound, LIST_IF_WORTH)          \
    X(input_starvation, LIST_IF_WORTH)      \
    X(host_bound, LIST_IF_WORTH)            \
    X(exposed_communication, LIST_IF_WORTH) \
    X(idle_gpu, LIST_IF_WORTH)              \
    X(slow_kernels, LIST_IF_WORTH)          \
    X(uneven_stages, LIST_IF_WORTH)         \
    X(pipeline_bubble, LIST_IF_WORTH)       \
    X(throttling, LIST_ALWAYS)              \
    X(lost_events, LIST_EVEN_WITHOUT_STEPS)

enum finding_listing {
    LIST_IF_WORTH,           /* only if it saves more than step_ns / WORTH_DIVISOR */
    LIST_ALWAYS,             /* whatever it saves */
    LIST_EVEN_WITHOUT_STEPS, /* the same; the other finders run only if the model has a step */
};

#define WORTH_DIVISOR 20
#define MAX_STRAGGLER_FINDINGS 8

#define HIDDEN_SAVING " Most of the saving comes only once the other faults are fixed too."
#define SLOW_HOST_REMEDY \
    "Check that host's network card, cable and negotiated link speed, or run without the host."

struct perf_finding {
    /* The finder writes these. The title has no full stop, and the others are whole sentences. */
    struct buffer title, evidence;
    const char *remedy; /* a literal */

    int64_t saving_ns; /* the most that a fix could save in one step, or UNKNOWN */
    int64_t rank;      /* whom to fix or look at, or UNKNOWN */
    int64_t start_ns;  /* a time to look at, or UNKNOWN; preset to the start of the typical step */

    /* Optional. Each is a key of the JSON only if the finder sets it. */
    struct buffer host;             /* whom to fix, if that is a host */
    struct buffer where;            /* the module, range, kernel or function that holds the time */
    int64_t from_step, every_steps; /* the first step affected, and the period; preset to UNKNOWN */
    ARRAY(int) steps;               /* or the very steps; the finding owns the array */
    int64_t cost_in_step_ns;        /* in a step that it hits; preset to UNKNOWN */

    bool is_hardware_fault; /* of `host`, beyond doubt */

    int64_t sorts_below_ns; /* it is sorted as if it saved no more than this */

    const char *kind; /* from the table */
    size_t order;     /* in which the findings were added */
};

struct adviser {
    struct step_model *model;
    struct replay *replay;
    const struct stragglers *stragglers;
    const char *per_step; /* " per step", or "" if the whole trace stands for one step */

    /* Faults are slow links, and those of stragglers/faults.h. Other savings are best measured from
     * the job with all faults fixed, so that they do not count a fault's cost too. */
    struct slow_hosts slow_hosts; /* borrowed */
    struct map group_speeds;      /* for all_fixed */
    struct what_if all_fixed;
    int64_t all_fixed_ns;         /* a step of that job */
    bool links_explain_transfers; /* a slow link's finding has the steps with slow transfers */

    /* Set by find_launch_bound(), if the hosts are slow to launch every kernel. */
    struct slow_launches {
        enum step_part part; /* which has most of the gaps; PART_COUNT if the hosts are not slow */
        int64_t saving_ns;
    } slow_launches;

    /* For finding_add(). */
    const char *kind;
    enum finding_listing listing;
    ARRAY(struct perf_finding) findings;
    struct perf_finding dropped;
    bool failed; /* out of memory */
};

#define X(kind, listing) void find_##kind(struct adviser *adviser);
FINDING_TABLE(X)
#undef X

/* Adds a finding of the running finder's kind, for the caller to describe. The pointer is valid
 * until the next call. It is never NULL: a finding that saves too little, or for which there is no
 * memory, is filled in like any other and then dropped. */
struct perf_finding *finding_add(struct adviser *adviser, int64_t saving_ns, int64_t rank,
                                 const char *remedy);

/* Sets the saving of a finding about one fault, once its evidence is written. One fault can hide
 * behind another, so this is the larger of what it saves to fix only that fault, and to fix it
 * after all the others. */
void finding_weigh_fault(struct adviser *adviser, struct perf_finding *finding,
                         const struct what_if *only_this, const struct what_if *all_but_this);

/* Adds a finding if some groups or pairs of GPUs communicate far slower than their sisters. */
void slow_group_find(struct adviser *adviser);

/* Whether partners are unmatched or absent, so that waiting for them looks like transfer. */
bool communication_hides_waiting(const struct adviser *adviser);

/* Adds a finding for slow_hosts.items[index], with its rates as evidence, its time and its saving.
 * The caller gives it a title and a remedy. */
struct perf_finding *slow_link_add(struct adviser *adviser, size_t index);

/* Returns the better path that explains a slow host, since that host did not take it; or NULL. */
const struct unused_path *network_path_behind(const struct report *report,
                                              const struct slow_place *slow);

/* Adds `exclude_hosts` to the report's JSON, once all finders have run. */
void excluded_hosts_add(struct adviser *adviser);

/* Whether an earlier row of the table has given a finding of this kind. */
bool adviser_has_finding(const struct adviser *adviser, const char *kind);

struct part_mean {
    int64_t ns;         /* per steady step, as the mean of the active ranks */
    int64_t worst_rank; /* the one that spends most, or UNKNOWN */
};

/* Returns the time that the ranks spend in one part of a step. */
struct part_mean adviser_mean(const struct adviser *adviser, enum step_part part);

#endif
