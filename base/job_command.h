/* Recognises the command line of torchrun, in any of its forms. */
#ifndef BASE_JOB_COMMAND_H
#define BASE_JOB_COMMAND_H

#include <stdbool.h>

/* The launcher's own arguments, or NULL if the command is none. */
char *const *job_command_launcher_arguments(char *const command[]);

/* Whether this very process runs such a command. */
bool job_command_is_launcher(void);

#endif
