/* Which files of a run a `serve` has made, so that retention deletes no others.
 *
 * The file `provenance` in a store has a line for the store if a `serve` made it, and one for each
 * timeline and capture that was written from it. They name inodes, so they do not hold for a copy,
 * nor in another directory. Whatever cannot be noted or recognised is kept. */
#ifndef COLLECTOR_OUTPUT_PROVENANCE_H
#define COLLECTOR_OUTPUT_PROVENANCE_H

#include "collector/output/output_files.h"

/* Notes that a new store is this directory's, or that a resumed one is unfinished again. */
int provenance_begin(const struct outputs *outputs, struct error *err);

/* Notes a timeline or capture that has just been written. */
void provenance_add_file(const struct outputs *outputs, const char *path);

/* Whether that has been called for the file as it is now, by a collector of any kind. */
bool provenance_wrote(const struct outputs *outputs, const char *path);

/* Notes that no timeline is due any more, so that the run may be deleted from now on. */
void provenance_finish(const struct outputs *outputs);

struct provenance;

/* NULL unless a `serve` of the directory that the store is in has made it, under this name or
 * before it was given a number. Free it with free(). */
struct provenance *provenance_read(const char *store);

/* Whether provenance_read() would still give the same. */
bool provenance_is_current(const struct provenance *provenance, const char *store);

bool provenance_is_finished(const struct provenance *provenance);

/* Whether it is a timeline or capture of this run, and has not been changed. */
bool provenance_has_file(const struct provenance *provenance, const char *path);

/* The size of the collector's own files in the store. */
int64_t provenance_store_bytes(const struct provenance *provenance, const char *store);

/* Deletes those files. The caller holds the store's lock, and removes the directory. */
void provenance_empty_store(const struct provenance *provenance, const char *store);

#endif
