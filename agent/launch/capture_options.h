/* gpuagent's options that choose what to record. They reach the probe as variables. */
#ifndef AGENT_LAUNCH_CAPTURE_OPTIONS_H
#define AGENT_LAUNCH_CAPTURE_OPTIONS_H

#include "base/cli/options.h"
#include "base/error.h"

/* It must come first in the settings that the table is used with. */
struct capture_options {
    const char *delay, *duration, *steps, *range, *nvtx_range, *keep_last;
    const char *memory_usage, *graph_trace;
    bool paused, page_faults;
};

extern const struct option_spec capture_option_table[];

/* Puts them into the environment, and checks them together with what was there. */
int capture_options_export(const struct capture_options *options, const char *sources,
                           struct error *err);

#endif
