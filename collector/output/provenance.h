/* Records which files a collector has made, so that retention deletes no others.
 *
 * The file `provenance` in a store has a line for the store, if `collector serve` made it, and one
 * for each timeline and capture that was written from it. The lines name inodes, so they do not
 * apply to a copy, or to a store that was moved to another directory. Any file that cannot be
 * recorded or recognised is kept. */
#ifndef COLLECTOR_OUTPUT_PROVENANCE_H
#define COLLECTOR_OUTPUT_PROVENANCE_H

#include "collector/output/output_files.h"

/* Records that `serve` made a new store here, or that a resumed one is unfinished again. */
int provenance_begin(const struct outputs *outputs, struct error *err);

/* Records a timeline or capture that has just been written. */
void provenance_add_file(const struct outputs *outputs, const char *path);

/* Whether any collector has recorded this file in the store, and it has not changed since. */
bool provenance_wrote(const struct outputs *outputs, const char *path);

/* Records that no timeline is owed any more, so that retention may delete the run. */
void provenance_finish(const struct outputs *outputs);

struct provenance;

/* Reads a store's record; free it with free(). NULL unless `serve` made the store in this
 * directory, under this name or under the one that it had before it was given a number. */
struct provenance *provenance_read(const char *store);

/* Whether the store's record is still the same as this one. */
bool provenance_is_current(const struct provenance *provenance, const char *store);

bool provenance_is_finished(const struct provenance *provenance);

/* Whether `path` is a timeline or capture of this run, and has not been changed. */
bool provenance_has_file(const struct provenance *provenance, const char *path);

/* The size of the collector's own files in the store. */
int64_t provenance_store_bytes(const struct provenance *provenance, const char *store);

/* Deletes those files. The caller holds the store's lock, and removes the directory. */
void provenance_empty_store(const struct provenance *provenance, const char *store);

#endif
