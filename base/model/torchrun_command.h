/* Recognises a torchrun command line, including forms such as `python -m torch.distributed.run`. */
#ifndef BASE_MODEL_TORCHRUN_COMMAND_H
#define BASE_MODEL_TORCHRUN_COMMAND_H

#include <stdbool.h>

/* Returns the arguments that follow torchrun's name, or NULL if the command is not torchrun. */
char *const *torchrun_command_launcher_arguments(char *const command[]);

/* Whether the calling process is itself torchrun. */
bool torchrun_command_is_launcher(void);

#endif
