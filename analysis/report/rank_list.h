/* Lists of ranks, and their wording in messages. */
#ifndef ANALYSIS_REPORT_RANK_LIST_H
#define ANALYSIS_REPORT_RANK_LIST_H

#include "merge/trace.h"

/* An ARRAY. */
struct rank_list {
    int *items;
    size_t count, capacity;
};

/* The ranks for which `fits` is true. The caller frees the items. If memory runs out, the list is
 * incomplete. */
struct rank_list rank_list_of(const struct trace *trace, bool (*fits)(const struct rank *));

/* Sorts the list and removes duplicates. */
void rank_list_sort_unique(struct rank_list *ranks);

/* Appends "rank 3" or "ranks 0-3,8". A long list is cut. */
void rank_list_add_text(struct buffer *out, const struct rank_list *ranks);

/* The same, for ranges that are already text. */
void rank_list_add_ranges(struct buffer *out, const char *ranges);

/* Appends " on node1, node2", or nothing if none of their hosts is known. A long list is cut. */
void rank_list_add_hosts(struct buffer *out, const struct trace *trace,
                         const struct rank_list *ranks);

#endif
