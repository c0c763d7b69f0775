/* The other doctors that the same launcher has started. */
#ifndef AGENT_DOCTOR_PEERS_H
#define AGENT_DOCTOR_PEERS_H

#include "agent/doctor/check.h"

/* This process's rank and size among the ranks on this host; 0 and 1 if unknown. */
struct job_place peers_local_place(void);

/* A launcher ends every rank once one has failed. So this returns when all hosts have printed, or
 * where that cannot be known and this one has `failed`, at deadline_ns. Every rank calls it. */
void peers_await(const struct checked_run *plan, bool failed, int64_t deadline_ns);

#endif
