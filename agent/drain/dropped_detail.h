/* The detail that --keep-last had to drop before its time, for want of memory or because its files
 * were removed. It counts as lost only once a capture, a death or a hang asks for that time. */
#ifndef AGENT_DRAIN_DROPPED_DETAIL_H
#define AGENT_DRAIN_DROPPED_DETAIL_H

#include "agent/drain/batch_builder.h"

/* All zeroes is empty. */
struct dropped_detail {
    ARRAY(Ct__Gap) gaps;
    int64_t until_ns;  /* the end of the latest, even if no gap counts it; 0 if there is none */
    int64_t cap_bytes; /* what detail could take when the latest was dropped for that; else -1 */
};

/* Joins the gap to a recent one of its process, so that `keep_ns` takes a bounded number. */
void dropped_detail_add(struct dropped_detail *dropped, const Ct__Gap *gap, int64_t keep_ns);

/* Forgets the gaps for which `is_old` holds. */
void dropped_detail_forget(struct dropped_detail *dropped,
                           bool (*is_old)(const void *context, int64_t first_ns, int64_t last_ns),
                           const void *context);

/* What to tell the user of a window that ends at `end_ns`. */
struct error dropped_detail_describe(const struct dropped_detail *dropped, const char *host,
                                     int64_t keep_ns, int64_t end_ns);

/* Moves the gaps of this window into the draft, with a note if it is shorter than `keep_ns`. */
void dropped_detail_report(struct dropped_detail *dropped, const Ct__Window *window,
                           int64_t keep_ns, struct batch_builder *batch);

#endif
