#include "agent/launch/launch.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/ipc/launch_file.h"
#include "agent/launch/detect_torchrun.h"
#include "agent/launch/ring_holder.h"
#include "agent/probe/ring.h"
#include "base/array.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/net/local_socket.h"
#include "base/process/child.h"
#include "base/process/descriptor.h"
#include "base/process/exit_status.h"
#include "base/text.h"
#include "store/file_names.h"

/* Longer than mpirun takes to end the other ranks after one has failed. */
#define DEFER_TO_RANK_0_NS (4 * NS_PER_S)

/* A node agent that dies is replaced, unless so many in a row have died at once. */
#define MAX_EARLY_DEATHS 20
#define EARLY_DEATH_NS (100 * NS_PER_MS)

#define DEADLINE_CHECK_MS 100

struct rank_launch {
    struct launch_report report;
    struct child *child;
    int agent;   /* the socket to the node agent, or -1 */
    int file;    /* the launch file, or -1 */
    int journal; /* kept open for the agent's successor, or -1 */
    struct ring_holder holder;
    const struct injection *injection;
    struct path directory;
    char job[JOB_NAME_BYTES];
    uint64_t run;  /* tells this job from others of its name on this node */
    int rank_lock; /* see run_claim_choose_agent(); or -1 */
    int64_t joined_ns;
    int early_deaths;
    struct path timeline;
    int leaving_pid;
    int64_t deadline_ns; /* of the wait for delivery */
};

void launch_defer_to_rank_0(void)
{
    char job[JOB_NAME_BYTES];

    job_name(job);
    struct path contact = contact_path(".", job);
    int64_t deadline_ns = clock_now_ns() + DEFER_TO_RANK_0_NS;

    while (job_place().rank > 0 && clock_now_ns() < deadline_ns && !file_exists(contact.text))
        clock_sleep_ns(20 * NS_PER_MS);
}

bool launch_writes_timeline(const struct destination *destination)
{
    bool is_default = !strcmp(path_shortened(destination->timeline.text), DEFAULT_TIMELINE);

    return !destination->given.addresses[0] && !(is_default && file_exists(CONTACT_FILE));
}

/* Returns 0, or the exit status after it has printed why the command must not start. */
static int check_before_starting(const struct rank_launch *launch, const char *command,
                                 struct injection *injection)
{
    const struct destination *destination = &launch->report.destination;
    struct error err;
    int rc = child_check_command(command, &err);
    int status = rc < 0 ? child_exit_status_for(rc) : 0;

    if (!status && injection_find_probe(injection, &err) < 0)
        status = EXIT_FAILED;
    if (!status && (!launch_writes_timeline(destination) ||
                    file_names_check_output(path_shortened(destination->timeline.text), &err) == 0))
        return 0;
    launch_defer_to_rank_0();
    /* Only rank 0's node writes the timeline. */
    if (!status && launch->report.place.rank > 0)
        return 0;
    log_error("%s", err.message);
    return status ? status : EXIT_FAILED;
}

/* What messages call the command. */
static struct quantity subject(const struct rank_launch *launch)
{
    struct quantity name = {"torchrun"};

    if (!launch->report.is_launcher)
        snprintf(name.text, sizeof(name.text), "rank %d", launch->report.place.rank);
    return name;
}

/* After a failure this gpuagent exits at once, so it passes its rank lock to the agent. A rerun of
 * the job then gets a new agent, however soon it starts. A launcher keeps its lock, since it may be
 * restarted within the same job. */
static void send_report(const struct rank_launch *launch)
{
    bool passes_lock = launch->report.wait_status && !launch->report.is_launcher;

    launch_file_write(launch->file, &launch->report);
    if (launch->agent >= 0)
        local_socket_send(launch->agent, NULL, &launch->report, sizeof(launch->report),
                          passes_lock ? launch->rank_lock : -1);
}

static void print_lines(char *lines)
{
    for (const char *line; (line = strsep(&lines, "\n"));) {
        struct buffer safe = {0};

        text_add_printable(&safe, line);
        buffer_add_char(&safe, '\n');
        if (*line)
            file_write_all(STDERR_FILENO, safe.data, safe.size);
        buffer_free(&safe);
    }
}

/* Puts back what this gpuagent had in the node agent's directory, if that has been emptied. */
static void restore_files(struct rank_launch *launch)
{
    const char *directory = launch->directory.text;

    if (file_exists(launch_file_path(directory, launch->report.id).text))
        return;
    descriptor_close(&launch->file);
    launch->file = launch_file_create(directory, launch->report.id);
    launch_file_write(launch->file, &launch->report);
    injection_make_links(launch->injection, directory);
}

/* Joins or starts a new node agent, which resumes from the dead one's journal. */
static void replace_agent(struct rank_launch *launch)
{
    struct error err = {"and so has each replacement"};

    descriptor_close(&launch->agent);
    launch->early_deaths =
        clock_now_ns() - launch->joined_ns < EARLY_DEATH_NS ? launch->early_deaths + 1 : 0;
    if (launch->early_deaths < MAX_EARLY_DEATHS)
        launch->agent = rendezvous_join(NULL, launch->job, launch->run, &launch->directory,
                                        &launch->journal, &err);
    launch->agent = MAX(launch->agent, -1);
    launch->joined_ns = clock_now_ns();
    restore_files(launch);
    ring_holder_pass_on_again(&launch->holder, launch->agent);
    send_report(launch);
    if (launch->agent < 0)
        log_warning("the node agent has died (%s), so the rest of %s's trace is not delivered; "
                    "'gpuagent --recover' on this node saves what its ring holds",
                    err.message, subject(launch).text);
}

static void take_journal(struct rank_launch *launch, int journal)
{
    struct stat status;

    descriptor_close(&launch->journal);
    launch->journal = journal;
    /* Until the agent has put its own file back, the directory may still be being removed. */
    if (fstat(journal, &status) == 0 && status.st_nlink)
        restore_files(launch);
    ring_holder_check(&launch->holder, launch->agent);
}

static void take_notices(struct rank_launch *launch)
{
    struct notice notice;

    while (launch->agent >= 0) {
        int descriptor;
        ssize_t size = local_socket_receive(launch->agent, &notice, sizeof(notice), &descriptor);

        if (size < 0 && errno == EAGAIN)
            return;
        /* The agent left a report unread, and its last notices may still follow. */
        if (size < 0 && errno == ECONNRESET)
            continue;
        if (size != sizeof(notice)) {
            replace_agent(launch);
            return;
        }
        notice.text[sizeof(notice.text) - 1] = '\0';
        switch (notice.kind) {
        case NOTICE_WARNING:
            log_warning("%s", notice.text);
            break;
        case NOTICE_LINES:
            print_lines(notice.text);
            break;
        case NOTICE_TIMELINE:
            launch->timeline = path_format("%s", notice.text);
            break;
        case NOTICE_WAIT:
            launch->deadline_ns = notice.deadline_ns;
            break;
        case NOTICE_JOURNAL:
            take_journal(launch, descriptor);
            break;
        case NOTICE_RELEASE:
            launch->leaving_pid = notice.pid;
            descriptor_close(&launch->agent);
            break;
        }
    }
}

/* Waits for a signal, a notice or a new ring, and handles it. Returns whether the command has
 * ended. */
static bool serve(struct rank_launch *launch, int timeout_ms, int *wait_status)
{
    struct pollfd fds[] = {{child_fd(launch->child), POLLIN, 0},
                           {launch->agent, POLLIN, 0},
                           {launch->holder.socket, POLLIN, 0}};

    poll(fds, ARRAY_LEN(fds), timeout_ms);
    ring_holder_serve(&launch->holder, launch->agent);
    take_notices(launch);
    return child_poll(launch->child, wait_status);
}

static void await_delivery(struct rank_launch *launch)
{
    int stop_requests = child_stop_requests(launch->child), ignored;

    launch->deadline_ns =
        clock_now_ns() + MAX(launch->report.destination.patience_ns, RENDEZVOUS_LEAST_WAIT_NS);
    while (launch->agent >= 0 && child_stop_requests(launch->child) == stop_requests) {
        serve(launch, DEADLINE_CHECK_MS, &ignored);
        if (launch->agent >= 0 && clock_now_ns() > launch->deadline_ns) {
            log_warning("the node agent is stuck, so %s has not waited for its events to be "
                        "delivered; if it stays stuck, kill it, and 'gpuagent --recover' "
                        "on this node saves them",
                        subject(launch).text);
            return;
        }
    }
    for (int i = 0; i < 500 && launch->leaving_pid && process_is_running(launch->leaving_pid); i++)
        clock_sleep_ns(2 * NS_PER_MS);
}

/* After a failure gpuagent exits before the timeline is written, so it says where that will be. */
static void name_pending_timeline(struct rank_launch *launch)
{
    bool was_stopped = child_stop_requests(launch->child);

    take_notices(launch);
    /* When the launcher stops every rank, one of them is enough to say this. */
    if (launch->agent < 0 || (launch->report.place.rank > 0 && was_stopped))
        return;

    const char *where = launch->timeline.text[0] ? "in" : "at the collector's --out, or in";

    if (!launch->timeline.text[0])
        launch->timeline = launch->report.destination.timeline;
    log_progress("%s %s; the timeline will follow %s %s", subject(launch).text,
                 was_stopped ? "was stopped" : "failed", where,
                 path_shortened(launch->timeline.text));
}

/* Closes our copies of stdin and stdout, so that a pipe closes when the command closes it. */
static void release_streams(void)
{
    if (!freopen("/dev/null", "r", stdin) || !freopen("/dev/null", "w", stdout))
        log_warning("cannot open /dev/null: %s", strerror(errno));
}

static void join_node_agent(struct rank_launch *launch, struct injection *injection)
{
    const char *directory = launch->directory.text;
    struct error err;

    ring_holder_open(&launch->holder, launch->report.id);
    launch->agent =
        rendezvous_join(NULL, launch->job, launch->run, &launch->directory, &launch->journal, &err);
    if (launch->agent >= 0 && injection_prepare(injection, directory, launch->report.id,
                                                launch->holder.name, &err) == 0) {
        launch->file = launch_file_create(directory, launch->report.id);
        send_report(launch);
        return;
    }
    log_warning("%s runs without being traced: %s", subject(launch).text, err.message);
    injection_free(injection);
    descriptor_close(&launch->agent);
}

static int run_command(struct rank_launch *launch, char *const command[],
                       struct injection *injection)
{
    struct error err;
    int rc = child_start(launch->child, command, injection->variables, &err), wait_status;

    if (rc < 0) {
        log_error("%s", err.message);
        return W_EXITCODE(child_exit_status_for(rc), 0);
    }
    release_streams();
    /* Each traced process takes a descriptor. The command keeps the limit that it had. */
    file_raise_open_limit();
    launch->report.pid = child_pid(launch->child);
    send_report(launch);
    while (!serve(launch, ring_holder_timeout_ms(&launch->holder), &wait_status)) {
        /* Report this at once, since we may be killed before the command ends. */
        if (child_stop_requests(launch->child) && !launch->report.was_stopped) {
            launch->report.was_stopped = true;
            send_report(launch);
        }
    }
    /* Pass on any unlinked rings before the agent learns that the command has ended. */
    ring_holder_check(&launch->holder, launch->agent);
    return wait_status;
}

static void describe_sources(struct launch_report *report, const struct injection *injection)
{
    const char *obstacles[] = {injection_gpu_obstacle(injection),
                               injection_nccl_obstacle(injection)};
    const char *guess = injection_gpu_guess(injection);
    /* After a restart by torchrun, the first attempt has warned on the same terminal. */
    bool has_warned = report->place.attempt && getenv("TORCHELASTIC_RESTART_COUNT");

    for (size_t i = 0; i < ARRAY_LEN(obstacles); i++) {
        text_copy(report->obstacles[i], sizeof(report->obstacles[i]),
                  obstacles[i] ? obstacles[i] : "");
        if (obstacles[i] && report->place.rank == 0 && !has_warned)
            log_warning("%s", obstacles[i]);
    }
    text_copy(report->guess, sizeof(report->guess), guess ? guess : "");
    report->wants_samples = strstr(injection->sources, "samples");
}

/* Determines the command's job, rank and claim. A launcher has no rank, but acts as rank 0 on the
 * node that starts the collector. */
static struct run_claim identify(struct launch_report *report, char *const command[],
                                 char job[JOB_NAME_BYTES])
{
    struct job_place *place = &report->place;
    struct torchrun_job launcher;

    *place = job_place();
    report->is_launcher = detect_torchrun(command, &launcher);
    if (report->is_launcher) {
        *place = (struct job_place){!launcher.is_first, 0, place->attempt, launcher.one_node};
        text_copy(job, JOB_NAME_BYTES, launcher.job);
        return launcher.claim;
    }
    if (place->rank < 0)
        *place = (struct job_place){0, 1, place->attempt, true};
    job_name(job);
    return run_claim_for_command(command);
}

/* Tells the probe which file standard error is. It also fills any closed standard stream with a
 * close-on-exec placeholder, so that it stays closed for the command but none of our files gets its
 * number. */
static void settle_standard_streams(void)
{
    struct stat status;
    int fd;

    setenv(RING_STDERR_VARIABLE,
           fstat(STDERR_FILENO, &status) == 0 ? ring_file_identity(&status).text : "closed", 1);
    while ((fd = open("/dev/null", O_RDWR | O_CLOEXEC)) >= 0 && fd <= STDERR_FILENO)
        continue;
    close(fd);
}

int launch_run(char *const command[], struct injection *injection, struct destination *destination)
{
    struct rank_launch launch = {
        .report = {.id = hash_random()}, .file = -1, .journal = -1, .injection = injection};
    struct job_place *place = &launch.report.place;
    struct error err;

    settle_standard_streams();
    destination->claim = identify(&launch.report, command, launch.job);
    destination->claim.launch = launch.report.id;
    launch.run = run_claim_choose_agent(&destination->claim, launch.job, &launch.rank_lock);
    injection->launched_job = launch.report.is_launcher ? launch.job : NULL;
    destination->one_node = place->one_node;
    destination->may_start_collector = place->rank == 0;
    launch.report.destination = *destination;

    int status = check_before_starting(&launch, command[0], injection);
    if (status)
        return W_EXITCODE(status, 0);
    if (child_create(&launch.child, &err) < 0)
        return W_EXITCODE(log_failure(&err), 0);

    describe_sources(&launch.report, injection);
    join_node_agent(&launch, injection);
    launch.report.wait_status = run_command(&launch, command, injection);
    launch.report.ended = true;
    launch.report.ended_ns = clock_now_ns();
    launch.report.was_stopped = child_stop_requests(launch.child);
    send_report(&launch);
    if (launch.report.wait_status == 0)
        await_delivery(&launch);
    else
        name_pending_timeline(&launch);
    descriptor_close(&launch.agent);
    ring_holder_close(&launch.holder);
    child_destroy(launch.child);
    injection_free(injection);
    return launch.report.wait_status;
}
