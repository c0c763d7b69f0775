/* Parses a list of hosts in the forms that launchers, schedulers and people write: HOST,
 * HOST:RANKS, HOST slots=RANKS, Slurm's ranges such as node[01-04], and Open MPI's rankfiles. Not
 * thread-safe. */
#ifndef MERGE_REPAIR_HOST_FILE_H
#define MERGE_REPAIR_HOST_FILE_H

#include "base/error.h"
#include "base/string_table.h"

struct host_entry {
    uint32_t name;
    int line;
    int64_t count; /* how many ranks it has; -1 if the list does not say */
    int64_t rank;  /* -1 unless the list is a rankfile */
};

/* All zeroes is empty. */
struct host_file {
    struct string_table names; /* numbered in order of first appearance */
    ARRAY(struct host_entry) entries;
    bool has_slots; /* it says "slots=" or the like, as only Open MPI's and DeepSpeed's do */
    int bad_line;   /* after a failure: the line at fault, from 1; or 0 */
};

/* Fills an empty host_file, and overwrites `text`. An error says what is wrong, and bad_line where.
 * Free the file even after a failure. */
int host_file_parse(struct host_file *file, char *text, struct error *err);
void host_file_free(struct host_file *file);

#endif
