#include "base/model/capture_config.h"

#include <stdlib.h>
#include <strings.h>

#include "base/cli/options.h"
#include "base/clock.h"
#include "base/model/job_identity.h"
#include "base/text.h"

/* Ten years. The limit keeps sums of these times from overflowing. */
#define LONGEST_NS (INT64_C(315360000) * NS_PER_S)

static int read_time(const char *variable, const char *option, int64_t *ns, struct error *err)
{
    const char *text = job_setting(variable);

    if (!text || (options_parse_duration(text, ns) && *ns <= LONGEST_NS))
        return 0;
    return error_set(err, -EINVAL, "%s (%s) takes a time such as 30s or 5m, not '%s'", option,
                     variable, text);
}

/* Accepts "A:B", "A-B", "A:", ":B" and "A". */
static int read_steps(const char *text, struct capture_config *config, struct error *err)
{
    const char *at = text;
    int64_t first = *at == ':' ? 0 : text_take_number(&at), last = first;

    if (*at == ':' || *at == '-')
        last = *++at ? text_take_number(&at) : INT64_MAX;
    if (*at || first < 0 || last < first)
        return error_set(err, -EINVAL,
                         "--steps (" CAPTURE_STEPS_VARIABLE
                         ") takes the first and the last step, such as 10:19, not '%s'",
                         text);
    config->by_steps = true;
    config->first_step = first;
    config->last_step = last;
    return 0;
}

static int read_range(const char *text, struct capture_config *config, struct error *err)
{
    const char *name = text_after(text, "nvtx:");

    if (!strcmp(text, "none"))
        return 0;
    if (!strcasecmp(text, "cudaProfilerApi") || !strcasecmp(text, "cudaProfilerStart")) {
        config->by_cuda_profiler = true;
        return 0;
    }
    name = name ? name : text;
    if (!strcmp(text, "nvtx") || !*name || *name == '@' || strlen(name) >= CAPTURE_RANGE_BYTES)
        return error_set(err, -EINVAL,
                         "--capture-range (" CAPTURE_RANGE_VARIABLE
                         ") takes cudaProfilerApi, or the name of an NVTX range, of at most %d "
                         "bytes; 'nvtx' needs --nvtx-capture NAME",
                         CAPTURE_RANGE_BYTES - 1);
    text_copy(config->range, sizeof(config->range), name);

    char *at = strrchr(config->range, '@');
    if (at) {
        *at = '\0';
        text_copy(config->domain, sizeof(config->domain), strcmp(at + 1, "*") != 0 ? at + 1 : "");
    }
    return 0;
}

static int read_truth(const char *variable, const char *option, bool *truth, struct error *err)
{
    const char *text = job_setting(variable);

    if (!text)
        return 0;
    *truth = !strcasecmp(text, "true") || !strcmp(text, "1");
    if (*truth || !strcasecmp(text, "false") || !strcmp(text, "0"))
        return 0;
    return error_set(err, -EINVAL, "%s (%s) is true or false, not '%s'", option, variable, text);
}

static int read_cuda_switches(struct capture_config *config, struct error *err)
{
    const char *graphs = job_setting(CAPTURE_GRAPH_TRACE_VARIABLE);
    bool allocations = true;
    int rc =
        read_truth(CAPTURE_PAGE_FAULTS_VARIABLE, "--cuda-page-faults", &config->page_faults, err);

    if (rc == 0)
        rc = read_truth(CAPTURE_MEMORY_USAGE_VARIABLE, "--cuda-memory-usage", &allocations, err);
    config->without_allocations = !allocations;
    config->whole_graphs = graphs && !strcmp(graphs, "graph");
    if (rc == 0 && graphs && !config->whole_graphs && strcmp(graphs, "node") != 0)
        rc = error_set(err, -EINVAL,
                       "--cuda-graph-trace (" CAPTURE_GRAPH_TRACE_VARIABLE
                       ") is node or graph, not '%s'",
                       graphs);
    return rc;
}

int capture_config_read(struct capture_config *config, struct error *err)
{
    const char *paused = job_setting(CAPTURE_PAUSED_VARIABLE);
    const char *steps = job_setting(CAPTURE_STEPS_VARIABLE);
    const char *range = job_setting(CAPTURE_RANGE_VARIABLE);
    const char *origin = getenv(CAPTURE_ORIGIN_VARIABLE);

    *config = (struct capture_config){
        .paused = paused && strcmp(paused, "0") != 0 && strcasecmp(paused, "false") != 0,
        .origin_ns = origin ? text_take_number(&origin) : 0,
    };
    int rc = read_time(CAPTURE_DELAY_VARIABLE, "--delay", &config->delay_ns, err);

    if (rc == 0)
        rc = read_time(CAPTURE_DURATION_VARIABLE, "--duration", &config->duration_ns, err);
    if (rc == 0)
        rc = read_time(CAPTURE_KEEP_LAST_VARIABLE, "--keep-last", &config->keep_ns, err);
    if (rc == 0)
        rc = read_cuda_switches(config, err);
    if (rc == 0 && steps)
        rc = read_steps(steps, config, err);
    if (rc == 0 && range)
        rc = read_range(range, config, err);
    if (rc == 0 && config->by_steps && (config->by_cuda_profiler || config->range[0]))
        rc = error_set(err, -EINVAL, "--steps and --capture-range exclude each other; give one");
    if (rc < 0)
        *config = (struct capture_config){0};
    return rc;
}
