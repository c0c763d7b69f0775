/* Coordinates the doctors that one launcher starts on several ranks, so that each host reports once
 * and none is killed before it has. */
#ifndef AGENT_DOCTOR_PEERS_H
#define AGENT_DOCTOR_PEERS_H

#include "agent/doctor/check.h"

/* This process's rank and size among the ranks on this host; 0 and 1 if unknown. */
struct job_place peers_local_place(void);

/* A launcher kills all ranks once one fails, so this waits until every host has printed its
 * results. Without PMIx that cannot be known, and a host that has `failed` waits until deadline_ns
 * instead. Every rank calls it. */
void peers_await(const struct checked_run *plan, bool failed, int64_t deadline_ns);

#endif
