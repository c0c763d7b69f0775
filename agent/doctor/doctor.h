/* gpuagent --doctor: checks whether a job on this host can be traced, and says how to fix each
 * problem. */
#ifndef AGENT_DOCTOR_DOCTOR_H
#define AGENT_DOCTOR_DOCTOR_H

#include "agent/doctor/check.h"

/* Runs all checks, prints a line for each, and returns the exit status. It forks, so no thread may
 * have been started. */
int doctor_run(const struct checked_run *plan);

#endif
