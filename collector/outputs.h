/* Claims the names of a run's timeline and store, without ever overwriting another run's. */
#ifndef COLLECTOR_OUTPUTS_H
#define COLLECTOR_OUTPUTS_H

#include "base/file.h"
#include "proto/contact.h"

struct outputs {
    struct path timeline;
    struct path store;
    int lock_fd;
    bool resumed;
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

/* Unlocks the store, and with `discard` removes it. */
void outputs_release(struct outputs *outputs, bool discard);

/* Renames a timeline, and if asked its store, with the first free number. */
int outputs_set_aside(const char *timeline, bool with_store, struct error *err);

#endif
