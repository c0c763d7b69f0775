/* Tracks the detail that --keep-last dropped early, for lack of memory or because its files were
 * removed. It is reported as lost only if a capture, a rank's death or a hang later asks for that
 * time. Single-threaded. */
#ifndef AGENT_DRAIN_DROPPED_DETAIL_H
#define AGENT_DRAIN_DROPPED_DETAIL_H

#include "agent/drain/batch_builder.h"

/* All zeroes is empty. */
struct dropped_detail {
    ARRAY(Ct__Gap) gaps;
    int64_t until_ns;  /* the end of the latest drop, even if no gap counts it; or 0 */
    int64_t cap_bytes; /* the memory cap that caused the latest drop, or -1 */
};

/* Records a gap. It is merged into a recent gap of the same process if possible, so that a span of
 * `keep_ns` holds a bounded number. */
void dropped_detail_add(struct dropped_detail *dropped, const Ct__Gap *gap, int64_t keep_ns);

/* Forgets the gaps for which `is_old` holds. */
void dropped_detail_forget(struct dropped_detail *dropped,
                           bool (*is_old)(const void *context, int64_t first_ns, int64_t last_ns),
                           const void *context);

/* The message for the user about a window that ends at `end_ns`. */
struct error dropped_detail_describe(const struct dropped_detail *dropped, const char *host,
                                     int64_t keep_ns, int64_t end_ns);

/* Moves the gaps in this window into the batch, with a note if the drops made the window shorter
 * than `keep_ns`. */
void dropped_detail_report(struct dropped_detail *dropped, const Ct__Window *window,
                           int64_t keep_ns, struct batch_builder *batch);

#endif
