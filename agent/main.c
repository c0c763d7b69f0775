#include <stdlib.h>

#include "agent/launch.h"
#include "agent/node.h"
#include "agent/probe/ring.h"
#include "base/child.h"
#include "base/log.h"
#include "base/options.h"
#include "base/text.h"
#include "proto/address.h"
#include "store/naming.h"

struct settings {
    const char *out;
    const char *collector;
    const char *sources;
    int64_t ring_bytes;
    int64_t patience_ns;
};

#define AT(member) offsetof(struct settings, member)

static const struct option_spec options[] = {
    {"out", 'o', OPTION_TEXT, AT(out), "FILE",
     "the timeline, unless a collector is running (" DEFAULT_TIMELINE ")"},
    {"collector", 0, OPTION_TEXT, AT(collector), "HOST[:PORT]",
     "send to this collector, with the token in " CONTACT_TOKEN_VARIABLE},
    {"trace", 't', OPTION_TEXT, AT(sources), "LIST", "what to record (" INJECTION_ALL_SOURCES ")"},
    {"ring-size", 0, OPTION_SIZE, AT(ring_bytes), "SIZE", "shared memory for each process (32M)"},
    {"delivery-wait", 0, OPTION_DURATION, AT(patience_ns), "TIME",
     "how long to wait at the end for a silent collector (10s)"},
    {0},
};

static const struct command_spec command = {
    .name = "gpuagent",
    .usage = "Usage: gpuagent [OPTION...] [--] COMMAND [ARGUMENT...]\n"
             "\n"
             "Runs one rank of a job and records its CUDA, NVTX and MPI activity. Put it between\n"
             "the launcher and the program, and the job leaves one timeline of all its ranks:\n"
             "\n"
             "  mpirun -np 8 gpuagent ./train\n"
             "  collector bandwidth " DEFAULT_TIMELINE "\n"
             "\n"
             "It passes on the standard streams and signals, and exits as the command did.\n",
    .options = {options},
    .operands_are_command = true,
};

static int take_collector(const char *addresses, struct contact *contact, struct error *err)
{
    int rc = address_check_list(addresses, err);

    if (rc == 0 && (rc = contact_token_from_environment(contact, err)) == 0)
        return error_set(err, -EINVAL,
                         "the collector at %s needs its token; set " CONTACT_TOKEN_VARIABLE
                         " for both, and have mpirun forward it with -x " CONTACT_TOKEN_VARIABLE,
                         addresses);
    text_copy(contact->addresses, sizeof(contact->addresses), addresses);
    return rc < 0 ? rc : 0;
}

static int check_settings(const struct settings *settings, struct destination *destination,
                          struct error *err)
{
    int rc = injection_check_sources(settings->sources, err);

    if (rc == 0 && (settings->ring_bytes < RING_MIN_BYTES || settings->ring_bytes > RING_MAX_BYTES))
        rc = error_set(err, -EINVAL, "--ring-size must be from 256K to 1G");
    if (rc == 0 && settings->collector)
        rc = take_collector(settings->collector, &destination->given, err);
    return rc;
}

int main(int argc, char **argv)
{
    struct settings settings = {
        .out = DEFAULT_TIMELINE,
        .collector = job_setting(CONTACT_ADDRESS_VARIABLE),
        .sources = INJECTION_ALL_SOURCES,
        .ring_bytes = RING_DEFAULT_BYTES,
        .patience_ns = 10 * NS_PER_S,
    };
    static struct destination destination;
    struct operands operands;
    struct error err;

    if (argc == 4 && !strcmp(argv[1], NODE_AGENT_ARGUMENT))
        return node_run(argv[2], argv[3], NODE_AGENT_FD);

    int status = options_parse(&command, argc, argv, &settings, &operands);
    if (status != OPTIONS_PROCEED)
        return status;
    if (!operands.count)
        return options_reject(&command, "name the command to trace, as in 'gpuagent ./train'");
    if (check_settings(&settings, &destination, &err) < 0)
        return options_reject(&command, "%s", err.message);

    struct injection injection = {.sources = settings.sources, .ring_bytes = settings.ring_bytes};
    destination.directory = path_absolute(".");
    destination.timeline = path_absolute(settings.out);
    destination.patience_ns = settings.patience_ns;
    child_exit_alike(launch_run(operands.items, &injection, &destination));
}
