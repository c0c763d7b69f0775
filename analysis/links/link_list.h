/* Sorts, selects and thins lists of links. A large job has too many to show, with one for each pair
 * of hosts or ranks. Pure; thread-safe. */
#ifndef ANALYSIS_LINKS_LINK_LIST_H
#define ANALYSIS_LINKS_LINK_LIST_H

#include "analysis/report/report.h"

/* A list longer than this is thinned for display, and a list of rank links even in the report. */
#define LINK_LIST_MANY 65536

/* Comparisons for qsort(). The first is by source and then destination. */
int link_compare_ends(const void *left, const void *right);
int link_compare_speed(const void *left,
                       const void *right); /* measured ones first, slowest first */

/* Slow links first, from the slowest; then the others, from the busiest. */
int link_compare_interest(const void *left, const void *right);

/* Fills `chosen` with the first `most` links in the order of `compare`. Returns the number of
 * candidates, which may be more than `most`. */
size_t link_list_choose(const struct link_list *links, int (*compare)(const void *, const void *),
                        const struct link **chosen, size_t most);

/* How many links to keep for each sender so that the list is short enough; SIZE_MAX if it already
 * is. */
size_t link_list_share(size_t links, size_t senders);

/* Thins the links from index `first` on. Each sender's links are divided into at most `most` groups
 * of neighbours, and the worst of each group is kept, so a heat map still shows every slow area. */
void link_list_thin(struct link_list *links, size_t first, size_t most);

#endif
