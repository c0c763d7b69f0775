/* The subcommands that are a running collector, or talk to one. */
#ifndef COLLECTOR_CLI_CLIENT_OPTIONS_H
#define COLLECTOR_CLI_CLIENT_OPTIONS_H

#include "collector/cli/subcommand.h"
#include "collector/client/all_shards.h"

/* What each command that talks to one can set. */
struct live_settings {
    const char *collector, *job, *out;
    struct tls_flags tls;
    int64_t duration_ns, wait_ns;
    int format;
    bool watch;
};

#define LIVE_AT(member) offsetof(struct live_settings, member)

#define LIVE_FINDING                                                                   \
    "It finds the collector as agents do: by --collector or " CONTACT_ADDRESS_VARIABLE \
    ", with\n" CONTACT_TOKEN_VARIABLE ", or else by the contact files in the working directory.\n"

extern const struct option_spec remote_options[];
extern const struct subcommand serve_subcommand, status_subcommand, capture_subcommand,
    download_subcommand, token_subcommand;

/* Reads the command line, whose one operand, if `names_job`, is the job. Returns OPTIONS_PROCEED or
 * the exit status. */
int live_parse(const struct subcommand *self, int argc, char **argv, bool names_job,
               struct live_settings *settings);

/* Says where a timeline is, and how to open it. */
void live_name_timeline(const char *path);

#endif
