/* What the command line can set, and the tables of options that have a file of their own. */
#ifndef COLLECTOR_SETTINGS_H
#define COLLECTOR_SETTINGS_H

#include "base/options.h"
#include "collector/commands.h"

struct settings {
    struct command_request request;
    const char *listen;
    int64_t silence_ns;
};

#define AT(member) offsetof(struct settings, member)

/* `own` is a bar and the name of FORMAT_OWN, or empty. */
#define FORMAT_OPTION(own)                                                \
    {                                                                     \
        "format", 0, OPTION_CHOICE, AT(request.format), FORMAT_NAMES own, \
            "the form of the answer (text)"                               \
    }

#define BASELINE_OPTION                                                                 \
    {                                                                                   \
        "baseline", 0, OPTION_TEXT, AT(request.analysis.traffic.baseline), "FILE|RATE", \
            "compare with an nccl-tests log, or a rate such as 400Gb/s"                 \
    }

#define TIMELINE_OPTION                                                 \
    {                                                                   \
        "out", 'o', OPTION_TEXT, AT(request.out), "FILE",               \
            "the timeline, as .json.gz or .json (" DEFAULT_TIMELINE ")" \
    }

extern const struct option_spec analysis_options[], input_options[], format_options[],
    answer_options[], step_options[], predict_options[], top_options[], memory_options[];

struct settings settings_default(void);

#endif
