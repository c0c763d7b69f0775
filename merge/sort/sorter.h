/* An external sort for any number of records within a memory budget. It spills sorted runs to an
 * unnamed temporary file, and merges them on reading. The sort is stable. Use a sorter from one
 * thread; it may write its runs on a second. */
#ifndef MERGE_SORT_SORTER_H
#define MERGE_SORT_SORTER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"
#include "store/event.h"

#define SORTER_MAX_RECORD_BYTES 4096

/* Keys are compared part by part, from the first. */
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

/* The memory that all sorters of one command share, and the directory for their temporary files. */
struct sort_budget {
    size_t bytes;
    const char *directory;
};

struct sorter;

/* The sorter may use `percent` of the budget. Returns NULL when out of memory. */
struct sorter *sorter_create(const struct sort_budget *budget, int percent);
void sorter_destroy(struct sorter *sorter);

int sorter_add(struct sorter *sorter, struct sort_key key, const void *data, size_t size_bytes,
               struct error *err);

/* The same without a copy: reserve, write at most max_bytes to *room, and commit with the end of
 * what was written. */
int sorter_reserve(struct sorter *sorter, size_t max_bytes, int64_t **room, struct error *err);
void sorter_commit(struct sorter *sorter, const struct sort_key *key, const void *end);

/* Adds an event, packed so that event_unpack() reads it from the record. */
int sorter_add_event(struct sorter *sorter, struct sort_key key, const struct event *event,
                     struct error *err);

/* Goes to the first record. No more may be added afterwards. Call it again to read again. */
int sorter_rewind(struct sorter *sorter, struct error *err);

/* Returns 1 with the next record, 0 after the last, or an error. */
int sorter_next(struct sorter *sorter, struct sorted_record *record, struct error *err);

/* Turns the errno of a temporary file into an error with the remedy. Returns 0 if `failure` is. */
int sorter_spill_error(const char *directory, int failure, struct error *err);

#endif
