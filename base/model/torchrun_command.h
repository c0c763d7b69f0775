/* Recognises the command line of torchrun, in any of its forms. */
#ifndef BASE_MODEL_TORCHRUN_COMMAND_H
#define BASE_MODEL_TORCHRUN_COMMAND_H

#include <stdbool.h>

/* The launcher's own arguments, or NULL if the command is none. */
char *const *torchrun_command_launcher_arguments(char *const command[]);

/* Whether this very process runs such a command. */
bool torchrun_command_is_launcher(void);

#endif
