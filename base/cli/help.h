/* Prints a command's option tables as --help text, as a manual page, or as bash completions. The
 * build uses the last two (cmake/manuals.cmake). */
#ifndef BASE_CLI_HELP_H
#define BASE_CLI_HELP_H

#include "base/cli/options.h"

/* If `word` is -h, --help, --help=man or --help=bash, prints that form and returns true. */
bool help_print(const struct command_spec *command, const char *word);

#endif
