/* What the subcommands that talk to a running collector share: status, capture and download. */
#ifndef COLLECTOR_CLI_CLIENT_OPTIONS_H
#define COLLECTOR_CLI_CLIENT_OPTIONS_H

#include "collector/cli/subcommand.h"
#include "collector/client/all_shards.h"

/* The options of all three; each uses some. */
struct client_settings {
    const char *collector, *job, *out;
    struct tls_flags tls;
    int64_t duration_ns, wait_ns;
    int format;
    bool watch;
};

#define CLIENT_AT(member) offsetof(struct client_settings, member)

/* The end of each one's help. */
#define CLIENT_HELP                                                                      \
    "It finds the collector as agents do: from --collector or " CONTACT_ADDRESS_VARIABLE \
    ", with\n" CONTACT_TOKEN_VARIABLE                                                    \
    ", or else from the contact files in the working directory.\n"

/* --collector and the TLS options. */
extern const struct option_spec client_options[];

/* Parses and checks the command line, and sets up TLS. With `names_job` it takes one operand, the
 * job; otherwise none. Returns OPTIONS_PROCEED, or the exit status. */
int client_parse(const struct subcommand *self, int argc, char **argv, bool names_job,
                 struct client_settings *settings);

/* Prints where a timeline was written, and how to open it. */
void client_name_timeline(const char *path);

#endif
