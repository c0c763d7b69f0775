/* main() of gpuagent: parses the options, and runs the command under the probe, or else the doctor,
 * recovery or the daemon. gpuagent also runs itself with internal arguments, as the node agent and
 * to read the rings of a killed job. */
#include <stdlib.h>
#include <unistd.h>

#include "agent/daemon/daemon.h"
#include "agent/doctor/doctor.h"
#include "agent/drain/spool.h"
#include "agent/launch/capture_options.h"
#include "agent/launch/launch.h"
#include "agent/launch/misplaced_launcher.h"
#include "agent/node/node_agent.h"
#include "agent/node/recover.h"
#include "agent/probe/ring.h"
#include "base/cli/options.h"
#include "base/process/child.h"
#include "proto/tls/tls.h"
#include "store/file_names.h"
#include "store/orphan_rings.h"

struct gpuagent_settings {
    struct capture_options capture;
    const char *out;
    const char *collector;
    const char *sources;
    int64_t ring_bytes, spool_bytes;
    int64_t patience_ns;
    bool pytorch;
    bool doctor, recover;
    int64_t check_limit_ns;
    struct tls_flags tls;
};

#define AT(member) offsetof(struct gpuagent_settings, member)

static const struct option_spec options[] = {
    {"out", 'o', OPTION_TEXT, AT(out), "FILE",
     "the output, unless a collector is running (" DEFAULT_TIMELINE ")"},
    {"collector", 0, OPTION_TEXT, AT(collector), "HOST[:PORT]",
     "send to this collector, with the token in " CONTACT_TOKEN_VARIABLE},
    {"trace", 't', OPTION_TEXT, AT(sources), "LIST", "what to record (" INJECTION_ALL_SOURCES ")"},
    {"pytorch", 0, OPTION_FLAG, AT(pytorch), NULL,
     "also record a PyTorch script's steps, modules and waits"},
    {"ring-size", 0, OPTION_SIZE, AT(ring_bytes), "SIZE",
     "shared memory limit for each traced process (32M)"},
    {"spool-size", 0, OPTION_SIZE, AT(spool_bytes), "SIZE",
     "disk limit on each node for unsent events (1G)"},
    {"delivery-wait", 0, OPTION_DURATION, AT(patience_ns), "TIME",
     "how long to wait at exit for a stalled collector (10s)"},
    {"recover", 0, OPTION_FLAG, AT(recover), NULL,
     "save the events that killed jobs have left on this node, and exit"},
    {"doctor", 0, OPTION_FLAG, AT(doctor), NULL,
     "check this host, say how to fix problems, and exit"},
    {"check-limit", 0, OPTION_DURATION, AT(check_limit_ns), "TIME",
     "time limit for each check of --doctor (20s)"},
    TLS_OPTIONS(AT(tls)),
    {0},
};

static const struct command_spec command = {
    .name = "gpuagent",
    .usage =
        "Usage: gpuagent [OPTION...] [--] COMMAND [ARGUMENT...]\n"
        "       gpuagent --doctor [OPTION...] [COMMAND]\n"
        "       gpuagent --recover [DIRECTORY...]\n"
        "       gpuagent --daemon [OPTION...]\n"
        "\n"
        "Runs one rank of a job and records its CUDA, NVTX and MPI activity. Put it between\n"
        "the launcher and the program, and the job leaves one timeline of all its ranks:\n"
        "\n"
        "  mpirun -np 8 gpuagent ./train\n"
        "  collector bandwidth " DEFAULT_TIMELINE "\n"
        "\n"
        "The command keeps its standard streams and signals, and gpuagent exits with its status.\n",
    .options = {options, capture_option_table},
    .operands_are_command = true,
    .before_rejecting = launch_defer_to_rank_0,
};

/* With a job's token, take the job's name from it. The collector would refuse that token under a
 * name derived from the launcher. */
static void name_job_after_token(const char *token)
{
    char job[JOB_NAME_BYTES];

    if (token_names_job(token, job) && strcmp(job, TOKEN_SENDER) != 0 &&
        !job_setting("CLUSTERTRACE_JOB"))
        setenv("CLUSTERTRACE_JOB", job, 1);
}

static int check_settings(const struct gpuagent_settings *settings, struct destination *destination,
                          struct error *err)
{
    int rc = injection_check_sources(settings->sources, err);

    if (rc == 0 && (settings->ring_bytes < RING_MIN_BYTES || settings->ring_bytes > RING_MAX_BYTES))
        rc = error_set(err, -EINVAL, "--ring-size must be from 256K to 1G");
    if (rc == 0 && (settings->check_limit_ns <= 0 || settings->check_limit_ns > 3600 * NS_PER_S))
        rc = error_set(err, -EINVAL, "--check-limit must be more than 0 and at most 60m");
    if (rc == 0 && settings->spool_bytes < SPOOL_MIN_BYTES)
        rc = error_set(err, -EINVAL, "--spool-size must be at least 1M");
    if (rc == 0)
        rc = capture_options_export(&settings->capture, settings->sources, err);
    if (rc == 0)
        rc = tls_setup(&settings->tls, TLS_CLIENT, err);
    if (rc == 0 && settings->collector)
        rc = contact_from_addresses(settings->collector, &destination->given, err);
    if (rc == 0)
        name_job_after_token(destination->given.token);
    return rc;
}

int main(int argc, char **argv)
{
    struct gpuagent_settings settings = {
        .out = DEFAULT_TIMELINE,
        .collector = job_setting(CONTACT_ADDRESS_VARIABLE),
        .sources = INJECTION_ALL_SOURCES,
        .ring_bytes = RING_DEFAULT_BYTES,
        .spool_bytes = SPOOL_DEFAULT_BYTES,
        .patience_ns = 10 * NS_PER_S,
        .check_limit_ns = 20 * NS_PER_S,
    };
    static struct destination destination;
    struct operands operands;
    struct error err;

    /* _exit() skips the exit handlers: NVML's would wait for a sampling thread that is stuck in
     * it. */
    if (argc == 4 && !strcmp(argv[1], NODE_AGENT_ARGUMENT))
        _exit(node_agent_run(argv[2], argv[3], NODE_AGENT_FD));
    if (argc == 4 && !strcmp(argv[1], ORPHAN_RINGS_ARGUMENT))
        return recover_copy(argv[2], argv[3]);
    if (argc > 1 && !strcmp(argv[1], DAEMON_ARGUMENT))
        return daemon_main(argc - 1, argv + 1);

    /* Keep the arguments as typed, since parsing reorders them. */
    char *typed[argc + 1];

    memcpy(typed, argv, sizeof(typed));
    int status = options_parse(&command, argc, argv, &settings, &operands);
    if (status != OPTIONS_PROCEED)
        return status;
    if (settings.recover)
        return recover_all(operands.items, operands.count);
    if (!operands.count && !settings.doctor)
        return options_reject(&command, "name the command to trace, as in 'gpuagent ./train'");
    if (check_settings(&settings, &destination, &err) < 0)
        return options_reject(&command, "%s", err.message);

    destination.directory = path_absolute(".");
    destination.timeline = path_absolute(settings.out);
    destination.patience_ns = settings.patience_ns;
    destination.spool_bytes = settings.spool_bytes;
    if (settings.doctor)
        return doctor_run(&(struct checked_run){operands.count ? operands.items[0] : NULL,
                                                settings.sources, settings.ring_bytes, &destination,
                                                settings.check_limit_ns});

    misplaced_launcher_check(typed, typed + argc - operands.count);
    struct injection injection = {.sources = settings.sources,
                                  .ring_bytes = settings.ring_bytes,
                                  .pytorch = settings.pytorch};
    child_exit_alike(launch_run(operands.items, &injection, &destination));
}
