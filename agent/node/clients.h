/* The node agent's clients: the gpuagent processes, or the daemon, that are connected to it. It
 * receives their launch reports and sends them notices (see agent/ipc/rendezvous.h). Only the
 * agent's main thread calls these functions. */
#ifndef AGENT_NODE_CLIENTS_H
#define AGENT_NODE_CLIENTS_H

#include "agent/drain/batch_builder.h"
#include "agent/drain/journal.h"
#include "agent/ipc/rendezvous.h"
#include "base/map.h"

struct client {
    int fd; /* -1 after it has disconnected, or if it is known only from its launch file */
    bool is_daemon;
    bool introduced;
    bool knows_timeline, has_journal;
    bool end_is_spooled;
    int64_t ended_ns;
    Ct__Launch launch;
};

/* Fill in the first five members; the rest start as zeroes. */
struct clients {
    int listener; /* -1 in recovery, which must not remove launch files */
    const char *directory;
    void (*on_arrival)(void *context, const struct launch_report *report);
    void (*on_ring)(void *context, uint64_t process, int fd); /* takes over the descriptor */
    void *context;
    ARRAY(struct client *) all;
    struct map warned; /* warnings already sent, by the hash of their text */
    size_t failures;   /* commands that have failed */
    bool daemon_left;  /* the daemon has disconnected, and no other has come */
};

void clients_free(struct clients *clients);

/* Adds a client for each launch file in the directory, when taking over from an earlier agent. */
void clients_resume(struct clients *clients);

#define CLIENTS_MAX_OTHERS 256

/* Waits up to timeout_ms, accepts new clients and handles their messages. Returns true, without
 * waiting further, if one of the descriptors in `others` is readable. */
bool clients_serve(struct clients *clients, int timeout_ms, const int *others, size_t other_count);

/* Whether any client's command is running or about to start. */
bool clients_are_running(const struct clients *clients);

/* The connected client with the lowest rank, or NULL. The second function returns it only if it is
 * rank 0. */
struct client *clients_lowest(const struct clients *clients);
struct client *clients_rank_0(const struct clients *clients);

/* Adds each client's launch record to the batch, which borrows it, and frees disconnected clients
 * whose exit is already spooled. */
void clients_add_launches(struct clients *clients, struct batch_builder *batch);

/* Sends a notice without blocking. Does nothing if the client is NULL or has disconnected. */
void client_notify(const struct client *client, enum notice_kind kind, const char *text);

/* Has the lowest rank on this node print a warning, unless the same text was sent before. */
void clients_warn(struct clients *clients, const char *text);

/* Sends the timeline's path to the clients that do not have it yet. */
void clients_send_timeline(struct clients *clients, const char *timeline);

/* Sends the journal's descriptor to the clients that lack it, or to all if it `is_new`. */
void clients_share_journal(struct clients *clients, const struct journal *journal, bool is_new);

/* Tells the clients whose command has ended to wait until deadline_ns. After that they conclude
 * that the agent is stuck, and exit. */
void clients_extend_wait(struct clients *clients, int64_t deadline_ns);

/* Lets the clients whose command has ended exit, except `keep`. With `leaving`, they first wait for
 * this process to exit. */
void clients_release(struct clients *clients, const struct client *keep, bool leaving);

#endif
