/* Parses a list of hosts as launchers, schedulers and people write one. docs/traces.md has the
 * forms. */
#ifndef MERGE_REPAIR_HOST_FILE_H
#define MERGE_REPAIR_HOST_FILE_H

#include "base/error.h"
#include "base/string_table.h"

struct host_entry {
    uint32_t name;
    int line;
    int64_t count; /* of its ranks; -1 if the list does not say */
    int64_t rank;  /* -1 unless the list is a rankfile */
};

/* All zeroes is empty. */
struct host_file {
    struct string_table names; /* numbered in the order in which they first come */
    ARRAY(struct host_entry) entries;
    bool has_slots; /* it says "slots=" or the like, as only Open MPI's and DeepSpeed's do */
    int bad_line;   /* after a failure, the one to blame, from 1; or 0 */
};

/* Changes the text. A message says what is wrong, but not where. Free the file even then. */
int host_file_parse(struct host_file *file, char *text, struct error *err);
void host_file_free(struct host_file *file);

#endif
