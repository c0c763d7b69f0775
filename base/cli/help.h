/* A command's option tables, as its help, as its manual page and as its part of bash's completion.
 * cmake/manuals.cmake asks for the last two. */
#ifndef BASE_CLI_HELP_H
#define BASE_CLI_HELP_H

#include "base/cli/options.h"

/* Prints what `word` asks for, if it is -h, --help, --help=man or --help=bash; else false. */
bool help_print(const struct command_spec *command, const char *word);

#endif
