/* How the gpuagents of one job on one node find or start their node agent, and the messages that
 * they exchange with it. They share an abstract Unix socket, and a private directory in shared
 * memory that holds the rings. A lock on the directory keeps a gpuagent from joining an agent that
 * is exiting.
 *
 * Anything may empty shared memory while the job runs. So the socket is not a file there, the agent
 * and the gpuagents keep their files open, and the agent recreates the directory. */
#ifndef AGENT_IPC_RENDEZVOUS_H
#define AGENT_IPC_RENDEZVOUS_H

#include "agent/ipc/run_claim.h"
#include "base/clock.h"
#include "base/file.h"
#include "proto/contact.h"

/* gpuagent runs itself with this argument to start the node agent, which inherits the listening
 * socket and the journal on these descriptors. */
#define NODE_AGENT_ARGUMENT "--node-agent"
#define NODE_AGENT_FD 3
#define NODE_AGENT_JOURNAL_FD 4

/* How long to wait before recreating a removed directory. Any sooner, and the job's own `rm -r`
 * could fail with "directory not empty". */
#define RENDEZVOUS_RESTORE_AFTER_NS NS_PER_S

/* Where a command's events are to be sent. */
struct destination {
    struct contact given;   /* no addresses unless the user named a collector */
    struct path directory;  /* gpuagent's working directory */
    struct path timeline;   /* for a collector that the agent starts */
    int64_t patience_ns;    /* how long to wait for a collector once the commands have ended */
    int64_t spool_bytes;    /* the cap on undelivered events */
    bool is_only_given;     /* later runs use `given` too, and never search */
    struct run_claim claim; /* its launch is 0 for a daemon */
    bool one_node;
    bool may_start_collector;
};

/* What a gpuagent sends to the node agent, before its command starts and whenever a member changes.
 * Its only other message is a process id, with the descriptor of that process's ring. */
struct launch_report {
    uint64_t id;
    struct job_place place;
    int pid;
    bool is_launcher; /* such as torchrun: not a rank itself, but its children are */
    bool ended;
    bool was_stopped;
    int wait_status;
    int64_t ended_ns; /* 0 stands for the time when it arrives */

    /* A launch file stores only the members above. */
    bool is_daemon; /* if it disconnects early, the agent hands over to the next daemon's */
    bool wants_samples;
    char obstacles[2][512]; /* what its trace will lack, and why */
    char guess[512];        /* the likely cause, should it have no GPU events anyway */
    struct destination destination;
};

enum notice_kind {
    NOTICE_WARNING,
    NOTICE_LINES,    /* to print as they are */
    NOTICE_TIMELINE, /* the file that the collector will write */
    NOTICE_RELEASE,  /* stop waiting; if `pid` is set, once that process has gone */
    NOTICE_WAIT,     /* go on waiting until `deadline_ns` */
    NOTICE_JOURNAL,  /* carries the journal's descriptor; the directory may be new */
};

/* However short --delivery-wait is, an agent or a collector gets this long between two signs of
 * life. */
#define RENDEZVOUS_LEAST_WAIT_NS (2 * NS_PER_S)

/* What the node agent sends to a gpuagent. */
struct notice {
    enum notice_kind kind;
    int pid;
    int64_t deadline_ns;
    char text[8192];
};

/* Connects to the job's node agent, starting one if there is none. Returns the socket, or a
 * negative errno.
 *
 * *directory is set to the agent's directory, which is in `parent`, or with NULL in shared memory.
 * *journal is the caller's descriptor of an earlier agent's journal, or -1; it is replaced if an
 * agent is started. Jobs of one name get separate agents if they differ in `run`. */
int rendezvous_join(const char *parent, const char *job, uint64_t run, struct path *directory,
                    int *journal, struct error *err);

/* For the node agent: recreates the directory if it is missing. False if it is not private to this
 * user. */
bool rendezvous_restore(const char *directory);

/* For the node agent, before it exits: closes the listener, and with `remove` removes the
 * directory. If a gpuagent is waiting to be accepted, it does neither and returns false. */
bool rendezvous_close(const char *directory, int listener, bool remove);

/* The directory that holds the directories of all jobs: /dev/shm, if that is writable. */
const char *rendezvous_parent(void);

/* Whether a live gpuagent or traced process still has a file locked in this directory. */
bool rendezvous_is_in_use(const char *directory);

#endif
