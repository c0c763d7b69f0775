/* The options of gpuagent that choose when and what to record. They reach the probe as environment
 * variables; see base/model/capture_config.h. */
#ifndef AGENT_LAUNCH_CAPTURE_OPTIONS_H
#define AGENT_LAUNCH_CAPTURE_OPTIONS_H

#include "base/cli/options.h"
#include "base/error.h"

/* This must be the first member of the settings that capture_option_table fills in. */
struct capture_options {
    const char *delay, *duration, *steps, *range, *nvtx_range, *keep_last;
    const char *memory_usage, *graph_trace;
    bool paused, all_operators, page_faults;
};

extern const struct option_spec capture_option_table[];

/* Exports the options to the environment, and checks them together with the variables that were
 * already set. `sources` is the value of --trace. */
int capture_options_export(const struct capture_options *options, const char *sources,
                           struct error *err);

#endif
