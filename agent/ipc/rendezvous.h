/* Where the gpuagents of one job on one node meet their node agent: a socket, and a private
 * directory in shared memory, which holds the rings. The directory's lock orders joining against
 * the agent's leaving.
 *
 * Anything may empty shared memory while the job runs. So the socket is not in it, the agent and
 * the gpuagents keep their files open, and the agent makes the directory again. */
#ifndef AGENT_IPC_RENDEZVOUS_H
#define AGENT_IPC_RENDEZVOUS_H

#include "agent/ipc/run_claim.h"
#include "base/clock.h"
#include "base/file.h"
#include "proto/contact.h"

/* The first argument with which gpuagent runs itself as the node agent, and the descriptors
 * that it then has. */
#define NODE_AGENT_ARGUMENT "--node-agent"
#define NODE_AGENT_FD 3
#define NODE_AGENT_JOURNAL_FD 4

/* How long after its removal a directory is made again. Any sooner, and the job's own `rm -r` could
 * fail on a directory that is not empty. */
#define RENDEZVOUS_RESTORE_AFTER_NS NS_PER_S

/* Where a trace is to go. */
struct destination {
    struct contact given;   /* no addresses unless the user named a collector */
    struct path directory;  /* gpuagent's working directory */
    struct path timeline;   /* for a collector that the agent starts */
    int64_t patience_ns;    /* how long to wait for a collector once the commands have ended */
    int64_t spool_bytes;    /* the cap on undelivered events */
    bool is_only_given;     /* a further run goes to the given collector too */
    struct run_claim claim; /* its launch is 0 for a daemon */
    bool one_node;
    bool may_start_collector;
};

/* From gpuagent, before its command starts and whenever something here changes. Its only other
 * message is a process's id, which comes with the descriptor of its ring. */
struct launch_report {
    uint64_t id;
    struct job_place place;
    int pid;
    bool is_launcher; /* it is no rank, and its processes are */
    bool ended;
    bool was_stopped;
    int wait_status;
    int64_t ended_ns; /* 0 for now */

    /* A launch file ends here. */
    bool is_daemon; /* if it goes before it has ended, another will come, and the agent makes way */
    bool wants_samples;
    char obstacles[2][512]; /* what its trace will lack, and why */
    char guess[512];        /* why, if it has no GPU events all the same */
    struct destination destination;
};

enum notice_kind {
    NOTICE_WARNING,
    NOTICE_LINES,    /* to print as they are */
    NOTICE_TIMELINE, /* the file that the collector will write */
    NOTICE_RELEASE,  /* stop waiting; if `pid` is set, once that process has gone */
    NOTICE_WAIT,     /* go on waiting until `deadline_ns` */
    NOTICE_JOURNAL,  /* comes with its descriptor; the directory may have been made again */
};

/* However short --delivery-wait is, an agent or a collector that works gets this long between two
 * signs of life. */
#define RENDEZVOUS_LEAST_WAIT_NS (2 * NS_PER_S)

/* From the node agent. */
struct notice {
    enum notice_kind kind;
    int pid;
    int64_t deadline_ns;
    char text[8192];
};

/* Returns a socket to the job's node agent, which is started if there is none, or an error. Its
 * directory is made in `parent`, or with NULL in shared memory. *journal is the descriptor that the
 * caller has of an earlier agent's journal, or -1; it is replaced if an agent is started. Jobs of
 * one name have different agents if they differ in `run`. */
int rendezvous_join(const char *parent, const char *job, uint64_t run, struct path *directory,
                    int *journal, struct error *err);

/* For the node agent: makes the directory if it is missing. False if it is not private. */
bool rendezvous_restore(const char *directory);

/* For the node agent: closes the listener, unless a gpuagent is waiting to be accepted. With
 * `remove`, the directory goes too. */
bool rendezvous_close(const char *directory, int listener, bool remove);

/* Where the directories of all jobs are. */
const char *rendezvous_parent(void);

/* Whether a gpuagent or a traced process still belongs to this directory. */
bool rendezvous_is_in_use(const char *directory);

#endif
