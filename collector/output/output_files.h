/* Claims the names of a run's timeline and store, without ever overwriting another run's.
 *
 * Two files in a store show its state. A collector holds a lock on `lock` while it writes the
 * store. `unsealed` exists until the run is finished, and holds what a restarted collector needs to
 * resume it; sealing deletes it. Earlier runs are renamed with a number, as in NAME.1.json.gz. */
#ifndef COLLECTOR_OUTPUT_OUTPUT_FILES_H
#define COLLECTOR_OUTPUT_OUTPUT_FILES_H

#include <dirent.h>

#include "base/file.h"
#include "proto/contact.h"

struct outputs {
    struct path timeline;
    struct path store;
    int lock_fd;
    int mark_fd;       /* `unsealed`, locked while suspended to show that we are alive */
    bool resumed;      /* the store existed already */
    bool is_suspended; /* see outputs_suspend() */
};

/* Whether the store of `timeline` was left unsealed by a collector that has gone. If so, gives that
 * collector's contact. */
bool outputs_find_unsealed(const char *timeline, struct contact *contact);

/* Locks the existing store if `resume` and it is free, or else creates a new one. A finished run of
 * that name is renamed with a number. If a live run has the name, this run takes a number. */
int outputs_claim(struct outputs *outputs, const char *timeline, bool resume, struct error *err);

/* The first marks the store as unsealed, saving the contact for a restarted collector. The second
 * removes the mark. */
int outputs_save_contact(const struct outputs *outputs, const struct contact *contact,
                         struct error *err);
void outputs_seal(const struct outputs *outputs);

/* Call it before writing the timeline. Renames a file that has its name, unless that was written
 * from this store (collector/output/provenance.h). */
int outputs_make_way(const struct outputs *outputs, struct error *err);

/* Unlocks the store while the collector lingers, so that a new run can take its names and rename it
 * as if it had finished. No other collector resumes it meanwhile. */
void outputs_suspend(struct outputs *outputs);

/* Updates the names of a suspended store that may have been renamed. False if it has been removed
 * from its directory. */
bool outputs_follow(struct outputs *outputs);

/* Locks a suspended store again, and updates its names; does nothing to any other. -EAGAIN while it
 * is being renamed, and -EBUSY if it is gone. */
int outputs_relock(struct outputs *outputs, struct error *err);

/* Unlocks the store, and with `discard` removes it unless it was resumed. */
void outputs_release(struct outputs *outputs, bool discard);

/* Whether the store is unsealed. If so, gives the contact of its collector, which may have gone. */
bool outputs_is_unsealed(const char *store, struct contact *contact);

/* The same, but true only if a collector still holds its lock. */
bool outputs_is_served(const char *store, struct contact *contact);

/* Whether the directory was made by a collector. */
bool outputs_is_store(const char *store);

/* NAME.json.gz becomes NAME.captureNUMBER.json.gz. */
struct path outputs_capture(const char *timeline, uint32_t number);

/* The reverse: returns the capture's number, and gives the name of its timeline. Returns 0 for any
 * other name. */
uint32_t outputs_parse_capture(const char *name, struct path *timeline);

/* Finds the next capture of `timeline` in a listing of its directory, and returns its number. At
 * the end it returns 0 and closes the listing, which may be NULL. */
uint32_t outputs_next_capture(DIR *listing, const char *timeline);

/* Likewise the name of the next entry of any kind, or NULL at the end. */
const char *outputs_next_name(DIR *listing);

/* Appends to the file `name` of a store, creating it if needed. Returns -errno, with errno set. */
int outputs_append(const char *store, const char *name, const void *bytes, size_t size_bytes);

/* Whether `path` leads to the file that is open as `fd`. */
bool outputs_is_open_as(const char *path, int fd);

static inline bool outputs_is_disk_full(int rc)
{
    return rc == -ENOSPC || rc == -EDQUOT;
}

/* Locks a sealed store. Returns the lock's descriptor, or -errno if it is unsealed, in use or
 * gone. */
int outputs_lock_sealed(const char *store);

/* Renames a timeline with the first free number, and with `with_store` its store and captures
 * too. */
int outputs_set_aside(const char *timeline, bool with_store, struct error *err);

#endif
