/* A claim identifies the run that a command belongs to, when several jobs have the same name. The
 * collector uses claims to keep such runs apart (collector/job/claims.h), and on a node they choose
 * the node agent. */
#ifndef AGENT_IPC_RUN_CLAIM_H
#define AGENT_IPC_RUN_CLAIM_H

#include "base/model/job_identity.h"

/* The most claims that a node sends to the collector. */
#define CLAIMS_PER_NODE 32

struct run_claim {
    uint64_t launch;
    uint64_t marks[JOB_MARK_COUNT];
    int rank; /* for a launcher, its node's number; -1 if unknown */
    int size; /* for a launcher, the number of nodes; 0 if unknown */
    int attempt;
    int copy; /* above 0 if a job of this name already runs this rank on the node */
    bool is_launcher;
};

/* Makes the claim of a command that is not a recognised launcher, from the environment. */
struct run_claim run_claim_for_command(char *const command[]);

/* Adds the job's rendezvous address, such as MASTER_ADDR and MASTER_PORT, to the claim. `id` is
 * torchrun's --rdzv-id, or empty. */
void run_claim_mark_rendezvous(struct run_claim *claim, const char *host, const char *port,
                               const char *id);

/* Returns a number that is the same for all of this job's commands on this node, and different for
 * another job that runs here under the same name. It also sets claim->copy, which stays reserved
 * while the descriptor *rank_lock is open. That is -1 if no lock is needed. */
uint64_t run_claim_choose_agent(struct run_claim *claim, const char *job, int *rank_lock);

#endif
