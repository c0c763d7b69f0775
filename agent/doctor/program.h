/* Which libraries the user's program would load. The program itself is never run. */
#ifndef AGENT_DOCTOR_PROGRAM_H
#define AGENT_DOCTOR_PROGRAM_H

#include "agent/doctor/check.h"

/* The library STEM.so* that the program is linked to, or an empty path. */
struct path program_linked_library(const struct checked_run *plan, const char *stem);

/* That, or else the one among NVIDIA's wheels in the program's Python environment, or in the
 * active one. */
struct path program_cuda_library(const struct checked_run *plan, const char *stem);

/* The file that a handle from dlopen() stands for. */
const char *program_library_path(void *library);

#endif
