/* The gpuagents that have joined the node agent. */
#ifndef AGENT_GUESTS_H
#define AGENT_GUESTS_H

#include "agent/draft_batch.h"
#include "agent/journal.h"
#include "agent/meeting.h"
#include "base/map.h"

struct guest {
    int fd; /* -1 once it has gone, or while only its launch file tells of it */
    bool is_daemon;
    bool introduced;
    bool knows_timeline, has_journal;
    bool end_is_spooled;
    int64_t ended_ns;
    Ct__Launch launch;
};

/* Fill in the first five; the rest starts as zeroes. */
struct guests {
    int listener; /* -1 to leave the launch files as they are */
    const char *directory;
    void (*on_arrival)(void *context, const struct launch_report *report);
    void (*on_ring)(void *context, uint64_t process, int fd); /* takes over the descriptor */
    void *context;
    ARRAY(struct guest *) all;
    struct map warned; /* by the hash of the text */
    size_t failures;   /* commands that have ended badly */
    bool daemon_left;  /* and none has come since */
};

void guests_free(struct guests *guests);

/* Takes in the launch files that are there. */
void guests_resume(struct guests *guests);

#define GUESTS_MAX_OTHERS 256

/* Waits up to timeout_ms for gpuagents, and takes in what they say. It stops waiting too, and then
 * returns true, if one of the other descriptors can be read. */
bool guests_serve(struct guests *guests, int timeout_ms, const int *others, size_t other_count);

/* Whether a command runs or is about to. */
bool guests_are_running(const struct guests *guests);

/* The lowest rank's gpuagent that is listening, or NULL; and the same only if it is rank 0. */
struct guest *guests_lowest(const struct guests *guests);
struct guest *guests_rank_0(const struct guests *guests);

/* Lends the draft their launches, and forgets those whose end an earlier batch has told. */
void guests_describe(struct guests *guests, struct draft_batch *draft);

void guest_notify(const struct guest *guest, enum notice_kind kind, const char *text);

/* Has the lowest rank here print the text, once. */
void guests_warn(struct guests *guests, const char *text);

void guests_name_timeline(struct guests *guests, const char *timeline);

/* Sends the journal to those that do not have it, or if it `is_new` to all. */
void guests_share_journal(struct guests *guests, const struct journal *journal, bool is_new);

/* Those whose command has ended leave by themselves at this time, unless they hear more. */
void guests_extend_wait(struct guests *guests, int64_t deadline_ns);

/* Lets those whose command has ended exit, but for `keep`. If this process is `leaving`, they wait
 * for that. */
void guests_release(struct guests *guests, const struct guest *keep, bool leaving);

#endif
