/* Finds the libraries that the user's program would load, without running it. */
#ifndef AGENT_DOCTOR_PROGRAM_H
#define AGENT_DOCTOR_PROGRAM_H

#include "agent/doctor/check.h"

/* The library STEM.so* that the program is linked to, or an empty path. */
struct path program_linked_library(const struct checked_run *plan, const char *stem);

/* The linked library, or else the one from NVIDIA's pip packages in the program's Python
 * environment or the active one. Empty if there is none. */
struct path program_cuda_library(const struct checked_run *plan, const char *stem);

/* The file that a handle from dlopen() stands for. */
const char *program_library_path(void *library);

#endif
