/* What the command line can set, and the tables of options that have a file of their own. */
#ifndef COLLECTOR_CLI_SETTINGS_H
#define COLLECTOR_CLI_SETTINGS_H

#include "base/cli/options.h"
#include "collector/cli/run_analysis.h"
#include "collector/job/job.h"
#include "proto/tls/tls.h"

struct settings {
    struct command_request request;
    const char *listen;
    struct run_options run;
    struct tls_flags tls;
};

#define AT(member) offsetof(struct settings, member)

/* `own` is a bar and the name of FORMAT_OWN, or empty. */
#define FORMAT_OPTION(own)                                                \
    {                                                                     \
        "format", 0, OPTION_CHOICE, AT(request.format), FORMAT_NAMES own, \
            "the form of the answer (text)"                               \
    }

#define BASELINE_OPTION(owner)                                               \
    {                                                                        \
        "baseline", 0, OPTION_TEXT, AT(request.owner.baseline), "FILE|RATE", \
            "compare with an nccl-tests log, or a rate such as 400Gb/s"      \
    }

#define TIMELINE_OPTION                                                           \
    {                                                                             \
        "out", 'o', OPTION_TEXT, AT(request.out), "FILE",                         \
            "the timeline, as .json.gz, .json or .pftrace (" DEFAULT_TIMELINE ")" \
    }

#define LINGER_OPTION                                                                  \
    {                                                                                  \
        "linger", 0, OPTION_DURATION, AT(run.linger_ns), "TIME",                       \
            "how long to stay for nodes that are cut off, or for room (until stopped)" \
    }

extern const struct option_spec analysis_options[], input_options[], format_options[],
    answer_options[], step_options[], predict_options[], top_options[], memory_options[];

/* For a command that receives jobs. */
extern const struct option_spec receiving_options[];

struct settings settings_default(void);

/* Takes the defaults of `receiving_options` that variables give, with a warning for a wrong one. */
void settings_read_environment(struct settings *settings);

/* After the options of such a command. Completes settings->run. */
int settings_check_receiving(struct settings *settings, struct error *err);

#endif
