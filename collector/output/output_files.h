/* Claims the names of a run's timeline and store, without ever overwriting another run's. */
#ifndef COLLECTOR_OUTPUT_OUTPUT_FILES_H
#define COLLECTOR_OUTPUT_OUTPUT_FILES_H

#include "base/file.h"
#include "proto/contact.h"

struct outputs {
    struct path timeline;
    struct path store;
    int lock_fd;
    int mark_fd; /* locked while the store rests, to show that its collector lives */
    bool resumed;
    bool is_suspended;
};

/* Whether the store that goes with `timeline` was left unsealed by a collector that has gone. If
 * so, gives how that was reached. */
bool outputs_find_unsealed(const char *timeline, struct contact *contact);

/* Locks a store: with `resume` the unsealed one, else a new one. A finished run under that name is
 * renamed with a number, and beside a live one this run takes a number. */
int outputs_claim(struct outputs *outputs, const char *timeline, bool resume, struct error *err);

/* Marks the store as unsealed, with what a restarted collector needs. */
int outputs_save_contact(const struct outputs *outputs, const struct contact *contact,
                         struct error *err);
void outputs_seal(const struct outputs *outputs);

/* Before the timeline is written: sets aside a file of its name, unless this store's collector
 * wrote it (collector/output/provenance.h). */
int outputs_make_way(const struct outputs *outputs, struct error *err);

/* Lets a new run take the names and rename this one as if it had finished, although it may go on.
 * No other collector resumes it meanwhile. */
void outputs_suspend(struct outputs *outputs);

/* Takes the names that a resting store has now. False if it has left its directory. */
bool outputs_follow(struct outputs *outputs);

/* Follows it, and locks it again. */
int outputs_relock(struct outputs *outputs, struct error *err);

/* Unlocks the store, and with `discard` removes it unless it was resumed. */
void outputs_release(struct outputs *outputs, bool discard);

/* Whether the store is marked as unsealed, and if so by whom, whether or not that still serves it.
 */
bool outputs_is_unsealed(const char *store, struct contact *contact);

/* The same, but only if a collector still does. */
bool outputs_is_served(const char *store, struct contact *contact);

/* Whether the directory was made by a collector. */
bool outputs_is_store(const char *store);

/* NAME.json.gz becomes NAME.captureNUMBER.json.gz. */
struct path outputs_capture(const char *timeline, uint32_t number);

/* For a name that outputs_capture() may have made: gives the timeline's, and returns the number.
 * Else 0. */
uint32_t outputs_parse_capture(const char *name, struct path *timeline);

/* Returns the descriptor of the store's lock, or -errno if it is unsealed, served or gone. */
int outputs_lock_sealed(const char *store);

/* Renames a timeline, and if asked its store and captures, with the first free number. */
int outputs_set_aside(const char *timeline, bool with_store, struct error *err);

#endif
