/* Writes an analysis result to standard output or --out, in the format that the user chose.
 *
 * There is one model of a result: its JSON. Text, CSV and a command's own format are made from the
 * parsed JSON, and the HTML page embeds it. Long tables are streamed; see long_table.h. */
#ifndef COLLECTOR_CLI_WRITE_RESULT_H
#define COLLECTOR_CLI_WRITE_RESULT_H

#include "collector/cli/subcommand.h"

/* A file gets its name only once it is complete. For HTML, this may drop links from the report. */
int write_result(const struct analysis_command *command, const struct command_request *request,
                 struct report *report, struct error *err);

#endif
