/* gpuagent --doctor: says whether this host can be traced, and how to fix what cannot. */
#ifndef AGENT_DOCTOR_DOCTOR_H
#define AGENT_DOCTOR_DOCTOR_H

#include "agent/doctor/check.h"

/* Prints the findings and returns the exit status. It forks, so no thread may have been started. */
int doctor_run(const struct checked_run *plan);

#endif
