/* Decides what an analysis subcommand reads. That is one of:
 *
 *   - the INPUTs on its command line;
 *   - with --job, a temporary copy of that job's store, from a running collector or all its shards;
 *   - otherwise the store in the current directory that was written last, or the default timeline.
 */
#ifndef COLLECTOR_CLI_FIND_INPUT_H
#define COLLECTOR_CLI_FIND_INPUT_H

#include "collector/cli/subcommand.h"

/* --job, --collector and the TLS options, within struct settings. */
extern const struct option_spec find_input_options[];

/* Call it after settings_parse_inputs(). Sets the input of settings->request, and makes sure that
 * --out will not replace it, any other file that the command reads, or a trace. Then it calls
 * `run`, and deletes the temporary copy. Returns the exit status. */
int find_input_and_run(const struct subcommand *self, struct settings *settings,
                       analysis_runner *run);

#endif
