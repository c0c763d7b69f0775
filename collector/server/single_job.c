#include "collector/server/single_job.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/process/child.h"
#include "base/text.h"
#include "collector/job/kept_spools.h"
#include "collector/server/contact_files.h"
#include "collector/server/server.h"
#include "store/file_names.h"

#define PUBLISH_EVERY_NS NS_PER_S
#define LINGER_POLL_NS (50 * NS_PER_MS)
#define CHECK_FILES_EVERY_NS NS_PER_S

/* Defaults of --linger. Nobody sees a collector that an agent started, so nobody would stop it. It
 * stays for less once a new run has taken its name. */
#define SELF_STARTED_LINGER_NS (7 * 24 * 3600 * NS_PER_S)
#define REPLACED_LINGER_NS (3600 * NS_PER_S)

/* After its launcher has ended, a collector holds up the user's script and its allocation. */
#define LAUNCHER_LINGER_NS (600 * NS_PER_S)

struct single_job {
    const struct single_job_request *request;
    struct job_options options;
    struct server server;
    struct job job;
    struct job_network network;
    bool resumes;     /* it continues the unsealed store of an earlier collector */
    bool has_heard;   /* from its job, since this process started */
    bool is_mistaken; /* it resumed a job, but only a different one has called */
    bool is_exiting;

    struct contact_files files;
    bool saved_contact; /* in the store, which marks that as unsealed */
    int64_t publish_ns; /* when to check the contact files next */

    struct child *child; /* receives our signals, and runs the launcher if there is one */
    int launcher_status;
    int64_t launcher_ended_ns; /* 0 until then */
    int launcher_stops;        /* how many stop signals were meant for the launcher */

    int64_t linger_from_ns, checked_files_ns;
};

/* Chooses the token and the job's name. Only a collector that the user restarts resumes an unsealed
 * store: one with a launcher or from an agent has a new job, which needs a new store. */
static int choose_identity(struct single_job *s, struct error *err)
{
    const struct single_job_request *request = s->request;
    struct contact *contact = &s->server.contact;

    s->resumes = !request->launcher && !request->job &&
                 outputs_find_unsealed(request->analysis.timeline, contact) && contact->job[0];
    if (s->resumes)
        return 0;
    *contact = (struct contact){0};
    text_copy(contact->job, sizeof(contact->job), request->job ? request->job : "");

    int rc = contact_own_token_from_environment(contact, err);
    if (rc == 0)
        contact_make_token(contact);
    return MIN(rc, 0);
}

static bool is_loopback(const struct endpoint *local)
{
    if (local->any.sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&local->v6.sin6_addr);
    return ntohl(local->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

/* A collector that resumes prefers its earlier address. On another host that address does not
 * exist and its port may be taken, and the agents then find the new one in the contact files. */
static int start_listening(struct single_job *s, struct error *err)
{
    const char *given = s->request->listen;
    struct contact earlier = s->server.contact;
    struct address address = {"", -1};
    int rc = 0;

    if (given) {
        rc = address_parse(given, strlen(given), &address, err);
    } else if (s->resumes) {
        rc = address_parse(earlier.addresses, strcspn(earlier.addresses, ","), &address, err);
        /* A list starts with the host's name, and stands for every interface. */
        if (strchr(earlier.addresses, ',') || !strpbrk(address.host, ".:"))
            address.host[0] = '\0';
    }
    if (rc < 0 || (rc = server_listen(&s->server, address, !given, err)) < 0)
        return rc;
    s->files.is_local = s->network.is_local = is_loopback(&s->server.local);
    if (s->resumes && strcmp(earlier.addresses, s->server.contact.addresses) != 0)
        log_progress("the address has changed; nodes that were given the earlier one with "
                     "--collector will keep their spools");
    return 0;
}

/* Keeps the job's contact in its store and in its contact file. This waits for the first greeting,
 * or another job could take the collector away from the agent that started it. */
static void publish_job(struct single_job *s)
{
    struct contact *contact = &s->server.contact;
    struct error ignored;

    if ((!s->resumes && !s->job.claims.streams.count) || clock_now_ns() < s->publish_ns)
        return;
    text_copy(contact->job, sizeof(contact->job), s->job.source.job);
    /* A disk that refuses this refuses the batches too, and that is reported. */
    if (!s->saved_contact)
        s->saved_contact = outputs_save_contact(&s->job.outputs, contact, &ignored) == 0;
    s->publish_ns = clock_now_ns() + PUBLISH_EVERY_NS;
    contact_files_keep_job_file(&s->files);
}

/* Passes our address and token in the environment, also in the form that mpirun forwards. */
static int start_launcher(struct single_job *s, struct error *err)
{
    struct token_text sender;
    int rc = token_for_job(s->server.contact.token, TOKEN_SENDER, &sender, err);

    if (rc < 0)
        return rc;
    struct path settings[] = {
        path_format("OMPI_" CONTACT_ADDRESS_VARIABLE "=%s", s->server.contact.addresses),
        path_format("OMPI_" CONTACT_TOKEN_VARIABLE "=%s", sender.text),
    };
    const size_t prefix = strlen("OMPI_");
    char *environment[] = {settings[0].text, settings[0].text + prefix, settings[1].text,
                           settings[1].text + prefix, NULL};

    return child_start(s->child, s->request->launcher, environment, err);
}

static int announce_start(struct single_job *s, struct error *err)
{
    const struct contact *contact = &s->server.contact;
    int rc = 0;

    if (s->request->launcher) {
        rc = start_launcher(s, err);
    } else if (s->request->job) {
        /* The agent reads our messages and then our contact, until the pipe closes. */
        struct contact_text lines = contact_format(contact);

        file_write_all(STDERR_FILENO, lines.text, strlen(lines.text));
        dup2(STDOUT_FILENO, STDERR_FILENO);
    } else {
        contact_files_offer(&s->files);
        log_progress("%s on %.*s; the timeline will be %s",
                     s->resumes ? "resuming the unfinished job" : "waiting for a job",
                     (int)strcspn(contact->addresses, ","), contact->addresses,
                     path_shortened(s->job.outputs.timeline.text));
    }
    /* Each node takes descriptors. This comes last, so that the launcher keeps the user's limit. */
    file_raise_open_limit();
    return rc;
}

/* Whatever can fail is tried before anything on disk changes. */
static int start(struct single_job *s, struct error *err)
{
    const char *timeline = s->request->analysis.timeline;
    int rc = file_names_check_output(timeline, err);

    if (rc == 0)
        rc = exports_check(&s->options.exports, timeline, err);
    if (rc == 0 && !ARRAY_PUSH(s->server.jobs, &s->job))
        rc = error_no_memory(err);
    if (rc == 0)
        rc = child_create(&s->child, err);
    if (rc == 0)
        rc = choose_identity(s, err);
    if (rc == 0)
        rc = start_listening(s, err);
    if (rc == 0)
        rc = outputs_claim(&s->job.outputs, timeline, s->resumes, err);
    batch_source_init(&s->job.source, s->server.contact.job);
    if (rc < 0 || (rc = job_open(&s->job, err)) < 0)
        return rc;
    publish_job(s);
    return announce_start(s, err);
}

/* Whether the node dialed another address than ours, so that a proxy or tunnel is in between. */
static bool is_relayed(const struct single_job *s, const Ct__Greeting *greeting)
{
    struct address address;
    struct endpoint dialed;
    struct error ignored;

    if (!*greeting->dialed)
        return false;
    if (address_parse(greeting->dialed, strlen(greeting->dialed), &address, &ignored) < 0 ||
        address.port != endpoint_port(&s->server.local) || !address_is_own(&address, &dialed))
        return true;
    return is_loopback(&dialed) && !s->network.is_local &&
           strcmp(greeting->host, s->job.source.host) != 0;
}

static int route(void *context, const Ct__Greeting *greeting, struct job **out, struct error *err)
{
    struct single_job *s = context;
    struct job *job = &s->job;
    bool has_ended = job->stage != CT__STAGE__STAGE_COLLECTING;
    bool has_name = !job->source.job[0] || !strcmp(job->source.job, greeting->job);

    if ((has_ended && !job_finish_lingers(&job->finish)) || !has_name ||
        job_fit(job, greeting) == FIT_NONE) {
        s->is_mistaken = s->resumes && !s->has_heard;
        return error_set(err, -EBUSY, "it serves another job");
    }
    if (s->is_exiting)
        return error_set(err, -EAGAIN, "it is stopping");
    s->has_heard = true;
    s->is_mistaken = false;
    text_copy(job->source.job, sizeof(job->source.job), greeting->job);
    s->network.has_relay |= is_relayed(s, greeting);
    *out = job;
    return has_ended ? job_finish_cancel(job, err) : 0;
}

static bool launcher_runs(const struct single_job *s)
{
    return s->request->launcher && !s->launcher_ended_ns;
}

/* Takes in signals, and the launcher's end. */
static void poll_child(struct single_job *s)
{
    bool has_ended = child_poll(s->child, &s->launcher_status);

    if (!launcher_runs(s))
        return;
    s->launcher_stops = child_stop_requests(s->child);
    if (has_ended)
        s->launcher_ended_ns = clock_now_ns();
}

static bool is_asked_to_stop(const struct single_job *s)
{
    return child_stop_requests(s->child) > s->launcher_stops;
}

/* Whether silent nodes may still return. They will not once the launcher has ended, nor if the user
 * has started a new job instead of the one that we resumed. */
static bool nodes_may_return(const struct single_job *s)
{
    return !s->launcher_ended_ns && !s->is_mistaken && job_may_go_on(&s->job, &s->network);
}

static int64_t linger_ns(const struct single_job *s)
{
    if (s->options.linger_ns >= 0)
        return s->options.linger_ns;
    if (s->request->launcher)
        return LAUNCHER_LINGER_NS;
    if (!s->request->job)
        return INT64_MAX;
    bool has_its_name = !strcmp(s->request->analysis.timeline, s->job.outputs.timeline.text);

    return has_its_name ? SELF_STARTED_LINGER_NS : REPLACED_LINGER_NS;
}

static enum job_verdict find_verdict(const struct single_job *s)
{
    const struct job *job = &s->job;
    int64_t silence_ns = clock_now_ns() - MAX(job->heard_ns, s->launcher_ended_ns);
    enum job_verdict verdict = job_judge(job, silence_ns);

    /* The job lasts as long as its launcher, but a network outage gets an interim timeline. */
    if (launcher_runs(s)) {
        bool is_cut_off = verdict == JOB_TIMED_OUT && job->progress.latest && nodes_may_return(s);

        return is_cut_off ? JOB_TIMED_OUT : JOB_GOES_ON;
    }
    /* A scheduler signals every process of a job, this one too if an agent started it. The ends of
     * the ranks are then still to be recorded. */
    if (verdict != JOB_COMPLETE && is_asked_to_stop(s) &&
        (!s->request->job || silence_ns > JOB_LATE_AGENT_NS))
        return JOB_STOPPED;
    /* After the launcher, ranks that never reported are not waited for. */
    if (verdict == JOB_GOES_ON && s->request->launcher && job_progress_is_quiet(&job->progress) &&
        !captures_are_busy(&job->captures) &&
        (!s->launcher_status || silence_ns > JOB_LATE_AGENT_NS))
        return JOB_TIMED_OUT;
    return verdict;
}

static void prepare_next_try(struct single_job *s)
{
    s->job.finish.may_await_room = !is_asked_to_stop(s) && linger_ns(s);
    s->job.finish.is_in_foreground = !s->request->job && !launcher_runs(s);
}

static enum job_verdict judge(void *context, struct job *job)
{
    struct single_job *s = context;

    publish_job(s);
    poll_child(s);
    enum job_verdict verdict = find_verdict(s);

    if (verdict == JOB_GOES_ON)
        return verdict;
    kept_spools_notice(job, s->request->directory);
    prepare_next_try(s);
    job->finish.awaits_nodes = verdict == JOB_TIMED_OUT && job->progress.latest &&
                               nodes_may_return(s) && (launcher_runs(s) || linger_ns(s));
    if (!job->finish.awaits_nodes)
        contact_files_withdraw(&s->files);
    /* If no batch came, there are no ranks to record as lost. */
    return job->progress.latest ? verdict : JOB_STOPPED;
}

/* One round of waiting after the timeline. Returns false when there is no reason left to stay. */
static bool linger(struct single_job *s)
{
    struct job_finish *finish = &s->job.finish;
    int64_t now_ns = clock_now_ns();
    int64_t waited_ns = now_ns - MAX(s->linger_from_ns, s->launcher_ended_ns);

    if (s->launcher_ended_ns && waited_ns > s->options.silence_ns)
        finish->awaits_nodes = false;
    if (!launcher_runs(s) &&
        (!job_finish_lingers(finish) || is_asked_to_stop(s) || waited_ns >= linger_ns(s)))
        return false;
    if (finish->awaits_nodes)
        publish_job(s);
    if (now_ns - s->checked_files_ns > CHECK_FILES_EVERY_NS) {
        s->checked_files_ns = now_ns;
        if (!outputs_follow(&s->job.outputs) && !launcher_runs(s))
            return false;
        kept_spools_notice(&s->job, s->request->directory);
        finish->awaits_nodes &= s->request->launcher || nodes_may_return(s);
    }
    prepare_next_try(s);
    clock_sleep_ns(LINGER_POLL_NS);
    return true;
}

static bool keeps_serving(struct single_job *s)
{
    const struct job_finish *finish = &s->job.finish;

    poll_child(s);
    if (!finish->has_announced) {
        s->linger_from_ns = s->checked_files_ns = clock_now_ns();
        return !s->job.is_discarded;
    }
    return subprocess_is_running(&finish->writer) || linger(s);
}

/* Returns the exit status. */
static int explain_no_timeline(const struct single_job *s)
{
    if (s->job.warned_blocked) {
        log_error("no event could be stored, so there is no timeline; the nodes have kept theirs");
        return EXIT_FAILED;
    }
    /* `gpuagent --doctor` only pings. */
    if (!s->request->launcher || s->server.was_pinged) {
        log_progress("no job came, so there is no timeline");
        return EXIT_DONE;
    }
    if (!s->launcher_status)
        log_error("no gpuagent reached this collector at %s, so there is no timeline; put gpuagent "
                  "before the program, as in 'mpirun -np 8 gpuagent ./train', or see its warnings",
                  s->server.contact.addresses);
    return EXIT_FAILED;
}

static int serve(struct single_job *s)
{
    struct job *job = &s->job;

    while (keeps_serving(s))
        server_poll(&s->server);
    /* A store whose timeline is still owed stays unsealed, for a restarted collector. */
    if (job->outputs.lock_fd >= 0 && !job->finish.awaits_room && outputs_follow(&job->outputs))
        outputs_seal(&job->outputs);
    s->is_exiting = true;
    server_stop(&s->server);
    if (job->is_discarded)
        return explain_no_timeline(s);
    return job->finish.has_failed || job->finish.awaits_room ? EXIT_FAILED : EXIT_DONE;
}

int single_job_run(const struct single_job_request *request)
{
    static const struct server_mode mode = {route, judge};
    static struct single_job s;
    struct error err;
    int rc = request->launcher ? child_check_command(request->launcher[0], &err) : 0;

    if (rc < 0) {
        log_error("%s", err.message);
        return child_exit_status_for(rc);
    }
    s.request = request;
    s.options = request->options;
    s.options.exports = request->analysis.exports;
    s.options.runs_launcher = request->launcher;
    s.server = (struct server){&mode, &s, .options = &s.options};
    s.job.options = &s.options;
    s.job.outputs.lock_fd = -1;
    s.files = (struct contact_files){&s.server.contact, &s.job.outputs, request->directory,
                                     .is_optional = request->launcher};
    rc = start(&s, &err);
    int status = rc < 0 ? log_failure(&err) : serve(&s);

    contact_files_withdraw(&s.files);
    server_close(&s.server);
    job_close(&s.job);
    free(s.server.jobs.items);
    outputs_release(&s.job.outputs, rc < 0);
    child_destroy(s.child);
    if (s.launcher_status)
        child_exit_alike(s.launcher_status);
    return status;
}
