/* Chooses among links, of which there may be one for each pair of hosts or ranks. */
#ifndef ANALYSIS_LINKS_LINK_LIST_H
#define ANALYSIS_LINKS_LINK_LIST_H

#include "analysis/report/report.h"

/* More links than this are too many to show, and for ranks too many to keep. */
#define LINK_LIST_MANY 65536

/* Orders for qsort(). */
int link_compare_ends(const void *left, const void *right);
int link_compare_speed(const void *left, const void *right); /* measured ones, from the slowest */

/* Slow links, from the slowest, and then the others, from the busiest. */
int link_compare_interest(const void *left, const void *right);

/* Fills `chosen` with the first `most` in that order. Returns how many there were to choose from.
 */
size_t link_list_choose(const struct link_list *links, bool only_slow,
                        int (*compare)(const void *, const void *), const struct link **chosen,
                        size_t most);

/* How many of each sender's links to keep, so that there are no longer too many. */
size_t link_list_share(size_t links, size_t senders);

/* Of the links from `first` on, cuts each sender's into at most so many runs of neighbours, and
 * keeps the worst of each. A heat map of those looks like one of all. */
void link_list_thin(struct link_list *links, size_t first, size_t most);

#endif
