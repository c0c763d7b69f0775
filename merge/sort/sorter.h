/* Sorts any number of records within a budget of memory, spilling sorted runs to a temporary file
 * that has no name. Records with equal keys keep the order in which they were added. */
#ifndef MERGE_SORT_SORTER_H
#define MERGE_SORT_SORTER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "store/event.h"

#define SORTER_MAX_RECORD_BYTES 4096

/* Compared from the first part to the last. */
struct sort_key {
    uint64_t part[3];
};

static inline bool sort_key_equal(struct sort_key a, struct sort_key b)
{
    return a.part[0] == b.part[0] && a.part[1] == b.part[1] && a.part[2] == b.part[2];
}

struct sorted_record {
    struct sort_key key;
    const void *data; /* aligned to 8 bytes; valid until the next call */
    size_t size_bytes;
};

/* How the sorters of one run share its memory, and where they spill. */
struct sort_budget {
    size_t bytes;
    const char *directory;
};

struct sorter;

/* It may use `percent` of the budget. NULL when out of memory. */
struct sorter *sorter_create(const struct sort_budget *budget, int percent);
void sorter_destroy(struct sorter *sorter);

int sorter_add(struct sorter *sorter, struct sort_key key, const void *data, size_t size_bytes,
               struct error *err);

/* The same without a copy: write at most max_bytes to `room`, and give their end. */
int sorter_reserve(struct sorter *sorter, size_t max_bytes, int64_t **room, struct error *err);
void sorter_commit(struct sorter *sorter, const struct sort_key *key, const void *end);

/* The record is what event_unpack() reads. */
int sorter_add_event(struct sorter *sorter, struct sort_key key, const struct event *event,
                     struct error *err);

/* Ends the adding and goes to the first record. May be called again, to read again. */
int sorter_rewind(struct sorter *sorter, struct error *err);

/* Returns 1 with the next record, 0 after the last, or an error. */
int sorter_next(struct sorter *sorter, struct sorted_record *record, struct error *err);

/* Describes errno as the failure of a temporary file, with the remedy. */
int sorter_spill_failure(const char *directory, struct error *err);

#endif
