#include "agent/launch/capture_options.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/model/capture_config.h"

#define AT(member) offsetof(struct capture_options, member)

const struct option_spec capture_option_table[] = {
    {"delay", 'y', OPTION_TEXT, AT(delay), "TIME", "start recording after this long"},
    {"duration", 'd', OPTION_TEXT, AT(duration), "TIME",
     "stop recording after this long; the command keeps running"},
    {"steps", 0, OPTION_TEXT, AT(steps), "A:B", "record only these steps, A and B included"},
    {"capture-range", 'c', OPTION_TEXT, AT(range), "WHAT",
     "record only in this NVTX range, or as cudaProfilerApi starts and stops"},
    {"nvtx-capture", 'p', OPTION_TEXT, AT(nvtx_range), "NAME[@DOMAIN]",
     "the range for --capture-range nvtx"},
    {"paused", 0, OPTION_FLAG, AT(paused), NULL,
     "record only when the program or 'collector capture' asks"},
    {"keep-last", 0, OPTION_TEXT, AT(keep_last), "TIME",
     "send summaries; keep this much detail for a crash, hang or capture"},
    {"all-operators", 0, OPTION_FLAG, AT(all_operators), NULL,
     "with --pytorch, record operators in every step, which slows the job"},
    {"cuda-page-faults", 0, OPTION_FLAG, AT(page_faults), NULL,
     "also record page faults on unified memory, which slows the job"},
    {"cuda-memory-usage", 0, OPTION_TEXT, AT(memory_usage), "true|false",
     "record allocations of GPU memory (true)"},
    {"cuda-graph-trace", 0, OPTION_TEXT, AT(graph_trace), "node|graph",
     "record each graph node, or more cheaply whole graphs (node)"},
    {0},
};

static void export(const char *variable, const char *value)
{
    if (value)
        setenv(variable, value, 1);
}

int capture_options_export(const struct capture_options *options, const char *sources,
                           struct error *err)
{
    struct capture_config choice;

    if (options->nvtx_range && options->range && strcmp(options->range, "nvtx") != 0)
        return error_set(err, -EINVAL, "--nvtx-capture goes with --capture-range nvtx, not %s",
                         options->range);
    export(CAPTURE_DELAY_VARIABLE, options->delay);
    export(CAPTURE_DURATION_VARIABLE, options->duration);
    export(CAPTURE_STEPS_VARIABLE, options->steps);
    export(CAPTURE_RANGE_VARIABLE,
           options->nvtx_range ? path_format("nvtx:%s", options->nvtx_range).text : options->range);
    export(CAPTURE_KEEP_LAST_VARIABLE, options->keep_last);
    export(CAPTURE_PAUSED_VARIABLE, options->paused ? "1" : NULL);
    export("CLUSTERTRACE_OPERATORS", options->all_operators ? "1" : NULL);
    export(CAPTURE_PAGE_FAULTS_VARIABLE, options->page_faults ? "1" : NULL);
    export(CAPTURE_MEMORY_USAGE_VARIABLE, options->memory_usage);
    export(CAPTURE_GRAPH_TRACE_VARIABLE, options->graph_trace);
    int rc = capture_config_read(&choice, err);

    if (choice.delay_ns || choice.duration_ns)
        export(CAPTURE_ORIGIN_VARIABLE, path_format("%lld", (long long)clock_now_ns()).text);
    if (choice.by_cuda_profiler && !strstr(sources, "cuda"))
        return error_set(err, -EINVAL, "--capture-range cudaProfilerApi needs cuda in --trace");
    return rc;
}
