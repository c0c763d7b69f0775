/* The subcommands that work on recorded input. */
#ifndef COLLECTOR_COMMANDS_H
#define COLLECTOR_COMMANDS_H

#include "analysis/analyse.h"

enum format {
    FORMAT_TEXT,
    FORMAT_JSON,
};

#define FORMAT_NAMES "text|json"

struct command_request {
    struct analysis_request analysis; /* without its timeline */
    const char *out;                  /* NULL for the default */
    int format;
};

/* Each returns the exit status. */
int command_merge(const struct command_request *request);
int command_report(const struct command_request *request);
int command_bandwidth(const struct command_request *request);

#endif
