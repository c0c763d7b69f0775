/* The subcommands that work on recorded input. */
#ifndef COLLECTOR_CLI_RUN_ANALYSIS_H
#define COLLECTOR_CLI_RUN_ANALYSIS_H

#include "analysis/analyse.h"
#include "analysis/bandwidth/bandwidth.h"
#include "analysis/diagnose/diagnose.h"
#include "analysis/hang/hang.h"
#include "analysis/memory/memory.h"
#include "analysis/top/top.h"
#include "base/cli/options.h"

enum format {
    FORMAT_TEXT,
    FORMAT_JSON,
    FORMAT_CSV,
    FORMAT_OWN, /* a fourth that some commands have */
};

#define FORMAT_NAMES "text|json|csv"

struct command_request {
    struct analysis_request analysis; /* without its timeline and analyses */
    const char *out;                  /* NULL for the default */
    int format;
    const char *table; /* for CSV; NULL for the command's main one */

    struct diagnose_request diagnose;
    struct bandwidth_request bandwidth;
    struct top_request top;
    struct memory_request memory;
    struct hang_request hang;

    /* For merge, under a launcher. */
    bool alone;
    int64_t patience_ns; /* 0 for the default */
};

#define WITH(analysis, member)                                \
    {                                                         \
        &(analysis), offsetof(struct command_request, member) \
    }

struct command {
    /* Returns the exit status. */
    int (*run)(const struct command *command, const struct command_request *request);

    /* For command_answer(). */
    struct {
        const struct analysis *analysis;
        size_t options; /* their offset in struct command_request */
    } analyses[ANALYSE_MAX_ANALYSES];
    unsigned parts; /* enum report_part */
    bool brief;
    const char *table;
    void (*add_text)(const struct json_value *answer, struct buffer *out);

    /* In its place, for text that also shows what the JSON takes from the report. */
    void (*add_text_with_report)(const struct report *report, const struct json_value *answer,
                                 struct buffer *out);

    /* For FORMAT_OWN, which without it is the HTML page. */
    void (*add_own)(const struct json_value *answer, struct buffer *out);
};

int command_merge(const struct command *command, const struct command_request *request);
int command_answer(const struct command *command, const struct command_request *request);

/* Fails if --out names a file that the command reads, or a trace. */
int command_guard_output(const struct command_request *request, struct error *err);

/* The lines that follow a merge. */
void command_add_summary(const struct analysis_request *request, const struct report *report,
                         struct buffer *out);

/* Prints why an analysis failed, and returns the exit status. */
int command_fail(const struct report *report, const struct error *err);

/* --logdir and --split-ranks, within struct settings. */
extern const struct option_spec export_options[];

/* Likewise, for whatever writes a timeline. */
extern const struct option_spec writing_options[];

extern const struct command top_command, advise_command, stragglers_command, steps_command,
    predict_command;

#endif
