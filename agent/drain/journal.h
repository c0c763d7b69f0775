/* What a node agent keeps beside the rings, so that another can take over from it at any moment.
 * The agent holds a lock on the file for as long as it lives. */
#ifndef AGENT_DRAIN_JOURNAL_H
#define AGENT_DRAIN_JOURNAL_H

#include "store/batch.h"
#include "store/orphan_rings.h"

/* What must be exact lies in the file's first page, which a write changes whole or not at all. */
struct journal_page {
    char magic[8];
    uint32_t version; /* the ring's */
    bool found_collector;
    struct batch_source source; /* the spool may have one more batch than it counts */
    uint64_t released;          /* the last batch that a collector has */
    struct clock_pair saved;
    int64_t started_ns;             /* the first agent, or the first event if that was earlier */
    int64_t communicated_ns;        /* when a process here last did */
    uint32_t capture, stacks;       /* the last of the collector's requests that were met */
    uint64_t recalled, recalled_as; /* a held batch, and its number in the spool */
    struct path spool;

    /* Under --keep-last. Journals of 0.1.0 end before these. */
    int64_t keep_ns;
    int64_t dropped_ns, dropped_cap_bytes; /* as in struct dropped_detail */
    uint64_t held_count;
};

struct journal {
    int fd;
    bool resumes; /* the page is an earlier agent's */
    struct journal_page page;
};

/* Opens the file that `given` refers to, and closes that descriptor. Waits for an earlier agent to
 * be gone. Without a file, as in full memory, only that is lost. */
int journal_open(struct journal *journal, int given, const char *directory, struct error *err);

/* False once the file has been removed, or the directory. */
bool journal_is_in_place(const struct journal *journal, const char *directory);

/* Moves it to a new file in the directory, which `announce` is told of before the old one is
 * emptied. */
void journal_restore(struct journal *journal, const char *directory,
                     void (*announce)(void *context), void *context);

/* Returns a new descriptor, which does not share the lock, or -1. */
int journal_reopen(int fd);

/* For reading only. -EBUSY if its agent lives. Close it even if this fails. */
int journal_peek(struct journal *journal, const char *directory, struct error *err);

void journal_save(struct journal *journal);

#endif
