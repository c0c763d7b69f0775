/* What tells a command's job from others of the same name. The collector keeps two runs apart by
 * these claims (collector/job/claims.h), and on a node they choose the node agent. */
#ifndef AGENT_IPC_RUN_CLAIM_H
#define AGENT_IPC_RUN_CLAIM_H

#include "base/model/job_identity.h"

/* A node tells the collector of this many commands at most. */
#define CLAIMS_PER_NODE 32

struct run_claim {
    uint64_t launch;
    uint64_t marks[JOB_MARK_COUNT];
    int rank; /* of a launcher, its node's number; -1 if unknown */
    int size; /* of a launcher, the number of nodes; 0 if unknown */
    int attempt;
    int copy; /* above 0 if this rank of that name was running on the node already */
    bool is_launcher;
};

/* For a command that is not a known launcher. */
struct run_claim run_claim_for_command(char *const command[]);

/* Marks where the job meets. The id is empty if it has none. */
void run_claim_mark_rendezvous(struct run_claim *claim, const char *host, const char *port,
                               const char *id);

/* Returns a number that is equal in the job's commands on this node, and differs in those of
 * another job that runs here under the same name. It sets `copy`, which holds for as long as
 * the descriptor `*seat` is open. That is -1 if none is needed. */
uint64_t run_claim_choose_agent(struct run_claim *claim, const char *job, int *rank_lock);

#endif
