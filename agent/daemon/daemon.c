#include "agent/daemon/daemon.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/daemon/directories.h"
#include "agent/daemon/pods.h"
#include "agent/drain/spool.h"
#include "agent/sample/nvml.h"
#include "base/cli/options.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "proto/tls/tls.h"

#define DEFAULT_HOME "/dev/shm/clustertrace"

/* The main loop runs when a directory changes, but at most every 5 ms and at least every 100 ms. */
#define ROUND_GAP_MS 5
#define ROUND_EVERY_MS 100

struct daemon_settings {
    const char *home;
    const char *collector;
    const char *spool;
    int64_t max_jobs, spool_bytes;
    int64_t linger_ns, patience_ns, stop_ns, forget_ns;
    bool no_samples;
    bool check;
    struct tls_flags tls;
};

#define AT(member) offsetof(struct daemon_settings, member)

static const struct option_spec options[] = {
    {"dir", 0, OPTION_TEXT, AT(home), "DIR",
     "the directory shared with the pods (" DEFAULT_HOME ")"},
    {"collector", 0, OPTION_TEXT, AT(collector), "HOST[:PORT]",
     "send to this collector, with the token in " CONTACT_TOKEN_VARIABLE},
    {"spool", 0, OPTION_TEXT, AT(spool), "DIR", "where to keep events not yet sent (TMPDIR)"},
    {"spool-size", 0, OPTION_SIZE, AT(spool_bytes), "SIZE", "disk limit for each job's spool (1G)"},
    {"max-jobs", 0, OPTION_NUMBER, AT(max_jobs), "N",
     "trace this many jobs at once; any others wait (64)"},
    {"linger", 0, OPTION_DURATION, AT(linger_ns), "TIME",
     "a job ends this long after its last process (30s)"},
    {"delivery-wait", 0, OPTION_DURATION, AT(patience_ns), "TIME",
     "how long a finished job waits for a stalled collector (1h)"},
    {"stop-wait", 0, OPTION_DURATION, AT(stop_ns), "TIME",
     "how long to keep sending events after SIGTERM (20s)"},
    {"forget-after", 0, OPTION_DURATION, AT(forget_ns), "TIME",
     "remove a pod's directory when unused this long (90d)"},
    {"no-samples", 0, OPTION_FLAG, AT(no_samples), NULL,
     "do not sample GPU, network and host counters"},
    {"check", 0, OPTION_FLAG, AT(check), NULL,
     "health check: exit with 0 if a daemon serves --dir"},
    TLS_OPTIONS(AT(tls)),
    {0},
};

static const struct command_spec command = {
    .name = "gpuagent " DAEMON_ARGUMENT,
    .usage =
        "Usage: gpuagent " DAEMON_ARGUMENT " [OPTION...]\n"
        "\n"
        "Traces the jobs of this host that gpuagent does not launch, such as Kubernetes pods.\n"
        "It puts the probe in DIR/probe, and sends the events of every process whose\n"
        "CLUSTERTRACE_DIR is a directory in DIR/pods to 'collector serve'.\n",
    .options = {options},
};

static volatile sig_atomic_t stop_requests;

static void on_stop(int number)
{
    (void)number;
    stop_requests++;
}

static int check_settings(const struct daemon_settings *settings, struct destination *destination,
                          struct error *err)
{
    if (!settings->max_jobs)
        return error_set(err, -EINVAL, "--max-jobs must be at least 1");
    if (settings->forget_ns < 3600 * NS_PER_S)
        return error_set(err, -EINVAL, "--forget-after must be at least 1h");
    if (settings->spool_bytes < SPOOL_MIN_BYTES)
        return error_set(err, -EINVAL, "--spool-size must be at least 1M");
    *destination = (struct destination){.directory = path_absolute(settings->spool),
                                        .patience_ns = settings->patience_ns,
                                        .spool_bytes = settings->spool_bytes,
                                        .is_only_given = true};
    if (!settings->collector)
        return error_set(err, -EINVAL,
                         "name the collector, with --collector or " CONTACT_ADDRESS_VARIABLE);
    int rc = contact_from_addresses(settings->collector, &destination->given, err);

    return rc < 0 ? rc : tls_setup(&settings->tls, TLS_CLIENT, err);
}

/* The node agents inherit TMPDIR, and spool there. */
static int prepare_spool(const char *directory, struct error *err)
{
    if (mkdir(directory, 0700) < 0 && errno != EEXIST)
        return error_system(err, "cannot create %s", directory);
    if (setenv("TMPDIR", directory, 1) < 0)
        return error_no_memory(err);
    return file_check_writable(path_format("%s/spool", directory).text, err);
}

static void prepare_process(void)
{
    struct sigaction stop = {.sa_handler = on_stop, .sa_flags = SA_RESTART};

    sigaction(SIGTERM, &stop, NULL);
    sigaction(SIGINT, &stop, NULL);
    signal(SIGPIPE, SIG_IGN);
    /* Every user's pod must be able to read the probe. */
    umask(022);
}

static void finish_round(const struct daemon_dirs *home, struct daemon_jobs *jobs)
{
    daemon_jobs_serve(jobs);
    daemon_dirs_note_alive(home);
    /* In a container this is process 1, and inherits the node agents. */
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
    clock_sleep_ns(ROUND_GAP_MS * NS_PER_MS);
}

static void stop(const struct daemon_dirs *home, struct daemon_jobs *jobs, int64_t wait_ns)
{
    int64_t deadline_ns = clock_now_ns() + wait_ns;

    daemon_jobs_stop(jobs);
    while (jobs->all.count && stop_requests < 2 && clock_now_ns() < deadline_ns)
        finish_round(home, jobs);
    if (jobs->all.count)
        log_warning("the events of %zu job%s are not all delivered; they stay in %s for the next "
                    "daemon",
                    jobs->all.count, text_plural((int64_t)jobs->all.count),
                    jobs->destination->directory.text);
}

/* Recreates the shared directory after shared memory was emptied. Running processes keep the rings
 * that they have. */
static void restore_home(const char *directory, struct daemon_dirs *home, struct daemon_pods *pods)
{
    struct daemon_dirs restored;
    struct error err;

    clock_sleep_ns(RENDEZVOUS_RESTORE_AFTER_NS);
    if (daemon_dirs_open(&restored, directory, &err) < 0)
        return;
    close(home->alive);
    *home = restored;
    log_warning("%s was emptied, and has been recreated; restart the pods that had it mounted, or "
                "their new processes will not be traced",
                directory);
    if (daemon_dirs_provide_probe(home, &err) < 0)
        log_warning("%s", err.message);
    daemon_pods_free(pods);
    daemon_pods_start(pods);
}

static void serve(const struct daemon_settings *settings, struct daemon_dirs *home,
                  const struct destination *destination)
{
    struct daemon_jobs jobs = {.directory = home->jobs.text,
                               .destination = destination,
                               .limit = settings->max_jobs,
                               .linger_ns = settings->linger_ns,
                               .wants_samples = !settings->no_samples};
    struct daemon_pods pods = {
        .directory = home->pods.text, .jobs = &jobs, .forget_ns = settings->forget_ns};

    daemon_jobs_resume(&jobs);
    daemon_pods_start(&pods);
    log_progress("serving %s, for the collector at %s", settings->home,
                 destination->given.addresses);
    while (!stop_requests) {
        if (!daemon_dirs_is_whole(home))
            restore_home(path_absolute(settings->home).text, home, &pods);
        daemon_pods_serve(&pods);
        finish_round(home, &jobs);
        poll(&(struct pollfd){pods.changes, POLLIN, 0}, 1, ROUND_EVERY_MS);
    }
    /* A sidecar is stopped as soon as its job has exited. */
    daemon_pods_sweep(&pods);
    stop(home, &jobs, settings->stop_ns);
    daemon_pods_free(&pods);
    daemon_jobs_free(&jobs);
}

int daemon_main(int argc, char **argv)
{
    struct daemon_settings settings = {
        .home = DEFAULT_HOME,
        .collector = job_setting(CONTACT_ADDRESS_VARIABLE),
        .spool = path_temporary_directory(),
        .max_jobs = 64,
        .spool_bytes = SPOOL_DEFAULT_BYTES,
        .linger_ns = 30 * NS_PER_S,
        .patience_ns = 3600 * NS_PER_S,
        .stop_ns = 20 * NS_PER_S,
        .forget_ns = 90 * 86400 * NS_PER_S,
    };
    static struct destination destination;
    struct daemon_dirs home;
    struct operands operands;
    struct error err;
    int status = options_parse(&command, argc, argv, &settings, &operands);

    if (status != OPTIONS_PROCEED)
        return status;
    if (operands.count)
        return options_reject(&command, "the daemon runs no command, but got '%s'",
                              operands.items[0]);
    if (settings.check)
        return daemon_dirs_check(settings.home, &err) < 0 ? log_failure(&err) : EXIT_DONE;
    if (check_settings(&settings, &destination, &err) < 0)
        return options_reject(&command, "%s", err.message);

    prepare_process();
    if (daemon_dirs_open(&home, path_absolute(settings.home).text, &err) < 0 ||
        prepare_spool(destination.directory.text, &err) < 0 ||
        daemon_dirs_provide_probe(&home, &err) < 0)
        return log_failure(&err);
    if (!settings.no_samples && !nvml_is_installed())
        log_warning("no GPU samples: cannot load NVML; " NVML_DAEMON_REMEDY);
    serve(&settings, &home, &destination);
    return EXIT_DONE;
}
