/* The gpuagents that have joined the node agent. */
#ifndef AGENT_NODE_CLIENTS_H
#define AGENT_NODE_CLIENTS_H

#include "agent/drain/batch_builder.h"
#include "agent/drain/journal.h"
#include "agent/ipc/rendezvous.h"
#include "base/map.h"

struct client {
    int fd; /* -1 once it has gone, or while only its launch file tells of it */
    bool is_daemon;
    bool introduced;
    bool knows_timeline, has_journal;
    bool end_is_spooled;
    int64_t ended_ns;
    Ct__Launch launch;
};

/* Fill in the first five; the rest starts as zeroes. */
struct clients {
    int listener; /* -1 to leave the launch files as they are */
    const char *directory;
    void (*on_arrival)(void *context, const struct launch_report *report);
    void (*on_ring)(void *context, uint64_t process, int fd); /* takes over the descriptor */
    void *context;
    ARRAY(struct client *) all;
    struct map warned; /* by the hash of the text */
    size_t failures;   /* commands that have ended badly */
    bool daemon_left;  /* and none has come since */
};

void clients_free(struct clients *clients);

/* Takes in the launch files that are there. */
void clients_resume(struct clients *clients);

#define CLIENTS_MAX_OTHERS 256

/* Waits up to timeout_ms for gpuagents, and takes in what they say. It stops waiting too, and then
 * returns true, if one of the other descriptors can be read. */
bool clients_serve(struct clients *clients, int timeout_ms, const int *others, size_t other_count);

/* Whether a command runs or is about to. */
bool clients_are_running(const struct clients *clients);

/* The lowest rank's gpuagent that is listening, or NULL; and the same only if it is rank 0. */
struct client *clients_lowest(const struct clients *clients);
struct client *clients_rank_0(const struct clients *clients);

/* Lends the draft their launches, and forgets those whose end an earlier batch has told. */
void clients_add_launches(struct clients *clients, struct batch_builder *batch);

void client_notify(const struct client *client, enum notice_kind kind, const char *text);

/* Has the lowest rank here print the text, once. */
void clients_warn(struct clients *clients, const char *text);

void clients_send_timeline(struct clients *clients, const char *timeline);

/* Sends the journal to those that do not have it, or if it `is_new` to all. */
void clients_share_journal(struct clients *clients, const struct journal *journal, bool is_new);

/* Those whose command has ended leave by themselves at this time, unless they hear more. */
void clients_extend_wait(struct clients *clients, int64_t deadline_ns);

/* Lets those whose command has ended exit, but for `keep`. If this process is `leaving`, they wait
 * for that. */
void clients_release(struct clients *clients, const struct client *keep, bool leaving);

#endif
