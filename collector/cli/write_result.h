/* Writes an answer where it was asked for, and in that format. */
#ifndef COLLECTOR_CLI_WRITE_RESULT_H
#define COLLECTOR_CLI_WRITE_RESULT_H

#include "collector/cli/run_analysis.h"

/* Every other format is made from the JSON. A file appears only once it is complete. */
int delivery_write(const struct command *command, const struct command_request *request,
                   const struct report *report, struct buffer *json, struct error *err);

#endif
