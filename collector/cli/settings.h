/* The settings that the collector's command line fills in, and the tables of options that several
 * commands share. In an option's help, the default is in parentheses. */
#ifndef COLLECTOR_CLI_SETTINGS_H
#define COLLECTOR_CLI_SETTINGS_H

#include "analysis/registry.h"
#include "base/cli/options.h"
#include "collector/job/job.h"
#include "proto/tls/tls.h"

enum format {
    FORMAT_TEXT,
    FORMAT_JSON,
    FORMAT_CSV,
    FORMAT_OWN, /* a fourth format that some commands have, such as html or folded */
};

/* What to read, what to compute from it, and where to write that. */
struct command_request {
    struct analysis_request analysis;
    struct analysis_options options;
    const char *out;   /* NULL for the default */
    int format;        /* enum format */
    const char *table; /* for CSV; NULL for the command's main table */
};

/* A command with options of its own puts this first in a larger struct, so that the offsets in the
 * shared tables still apply. */
struct settings {
    struct command_request request;
    const char *listen;
    const char *collector, *job; /* a running collector to contact, and one of its jobs */
    struct job_options run;
    struct tls_flags tls;
};

/* Where an option's value is stored: the offset of that member of struct settings. */
#define SETTING_AT(member) offsetof(struct settings, member)

/* `own` is "|" and the name of the command's FORMAT_OWN, or "" if it has none. */
#define FORMAT_OPTION(own)                                                           \
    {                                                                                \
        "format", 0, OPTION_CHOICE, SETTING_AT(request.format), "text|json|csv" own, \
            "the output format (text)"                                               \
    }

#define TIMELINE_OPTION                                                                 \
    {                                                                                   \
        "out", 'o', OPTION_TEXT, SETTING_AT(request.out), "FILE",                       \
            "the timeline to write: .json.gz, .json or .pftrace (" DEFAULT_TIMELINE ")" \
    }

#define LINGER_OPTION                                                                   \
    {                                                                                   \
        "linger", 0, OPTION_DURATION, SETTING_AT(run.linger_ns), "TIME",                \
            "how long to wait for unreachable nodes, or for disk space (until stopped)" \
    }

extern const struct option_spec analysis_options[]; /* for every command that runs analyse() */
extern const struct option_spec input_options[];    /* choose a run, or a part of it */
extern const struct option_spec result_options[];   /* --table and --out, for an analysis */
extern const struct option_spec writing_options[], export_options[]; /* for writing a timeline */
extern const struct option_spec receiving_options[]; /* for a command that receives jobs */

struct settings settings_default(void);

/* Parses a command line whose operands, if any, are INPUTs, and checks the selection. Returns
 * OPTIONS_PROCEED, or the exit status. The settings then point into argv. */
int settings_parse_inputs(const struct command_spec *spec, int argc, char **argv,
                          struct settings *settings);

/* Reads defaults for `receiving_options` from environment variables, and warns of invalid ones.
 * Call it before parsing the options. */
void settings_read_environment(struct settings *settings);

/* Checks `receiving_options` and --listen after parsing, and completes settings->run. */
int settings_check_receiving(struct settings *settings, struct error *err);

#endif
