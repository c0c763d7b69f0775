/* Sets of ranks, and how a sentence names them. */
#ifndef ANALYSIS_REPORT_RANK_LIST_H
#define ANALYSIS_REPORT_RANK_LIST_H

#include "merge/trace.h"

/* An ARRAY. */
struct rank_list {
    int *items;
    size_t count, capacity;
};

/* The caller frees its items. It is cut short when memory runs out. */
struct rank_list rank_list_of(const struct trace *trace, bool (*fits)(const struct rank *));

/* Sorts it and drops what is there twice. */
void rank_list_tidy(struct rank_list *ranks);

/* "rank 3" or "ranks 0-3,8". A long list is cut. */
void rank_list_add_text(struct buffer *out, const struct rank_list *ranks);

/* The same for a list that is text already. */
void rank_list_add_ranges(struct buffer *out, const char *ranges);

/* " on node1, node2", or nothing if none of their hosts is known. A long list is cut. */
void rank_list_add_hosts(struct buffer *out, const struct trace *trace,
                         const struct rank_list *ranks);

#endif
