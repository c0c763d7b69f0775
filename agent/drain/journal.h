/* The node agent's state, kept in a file beside the rings so that another agent can take over at
 * any moment. The agent holds a lock on the file while it lives. Single-threaded. */
#ifndef AGENT_DRAIN_JOURNAL_H
#define AGENT_DRAIN_JOURNAL_H

#include "store/batch.h"
#include "store/orphan_rings.h"

/* The file's contents. The members that must be exact lie in its first page, which one write
 * updates atomically. */
struct journal_page {
    char magic[8];
    uint32_t version; /* RING_VERSION */
    bool found_collector;
    struct batch_source source; /* the spool may have one more batch than it counts */
    uint64_t released;          /* the last batch that a collector has stored */
    struct clock_pair saved;
    int64_t started_ns;             /* the start of the first agent, or an earlier first event */
    int64_t communicated_ns;        /* the last communication on this node */
    uint32_t capture, unused;       /* the last capture served */
    uint64_t recalled, recalled_as; /* a held batch being recalled, and its number in the spool */
    struct path spool;

    /* Under --keep-last. Journals of 0.1.0 end before these. */
    int64_t keep_ns;
    int64_t dropped_ns, dropped_cap_bytes; /* as in struct dropped_detail */
    uint64_t held_count;
};

/* The owner closes `fd`, even after a failure to open. */
struct journal {
    int fd;
    bool resumes; /* the page was written by an earlier agent */
    struct journal_page page;
};

/* Opens the file that the descriptor `given` refers to, and closes `given`. Blocks until any
 * earlier agent has exited. If there is no file, as when shared memory is full, the agent still
 * works but cannot be resumed. */
int journal_open(struct journal *journal, int given, const char *directory, struct error *err);

/* False once the file or its directory has been removed. */
bool journal_is_in_place(const struct journal *journal, const char *directory);

/* Writes the journal to a new file in the directory. It calls `announce` to share the new file, and
 * then empties the old one. */
void journal_restore(struct journal *journal, const char *directory,
                     void (*announce)(void *context), void *context);

/* Returns a new descriptor for the same file that does not share the lock, or -1. */
int journal_reopen(int fd);

/* Opens the journal of a dead agent, read-only. -EBUSY if the agent is alive. */
int journal_peek(struct journal *journal, const char *directory, struct error *err);

/* Writes the page with the current time. Failures are ignored. */
void journal_save(struct journal *journal);

#endif
