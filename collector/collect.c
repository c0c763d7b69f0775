#include "collector/collect.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "analysis/summary.h"
#include "base/child.h"
#include "base/log.h"
#include "base/text.h"
#include "collector/chore.h"
#include "collector/intake.h"
#include "collector/outputs.h"
#include "store/naming.h"

#define SAVE_AGAIN_NS NS_PER_S
#define HEARTBEAT_CHECK_NS (5 * NS_PER_MS)

struct collection {
    const struct collect_request *request;
    struct child *child;
    struct run run;
    struct intake intake;
    struct contact contact;
    bool resumes;
    bool published_job;
    bool saved_contact;
    int64_t save_ns; /* when to try that next */
    int launcher_status;
    int64_t launcher_ended_ns; /* 0 until then */
    int stop_requests;         /* those that were meant for the launcher */
};

/* Only a collector that the user restarts takes up an unsealed store; a new job needs its own. */
static int choose_identity(struct collection *c, struct error *err)
{
    const struct collect_request *request = c->request;

    c->resumes = !request->launcher && !request->job &&
                 outputs_find_unsealed(request->analysis.timeline, &c->contact) &&
                 c->contact.job[0];
    if (c->resumes)
        return 0;
    c->contact = (struct contact){0};
    text_copy(c->contact.job, sizeof(c->contact.job), request->job ? request->job : "");

    int rc = contact_token_from_environment(&c->contact, err);
    if (rc == 0)
        contact_make_token(&c->contact);
    return MIN(rc, 0);
}

static int choose_address(const struct collection *c, struct endpoint *local, struct error *err)
{
    const char *given = c->request->listen, *earlier = c->contact.addresses;
    struct address address = {"", -1};
    int rc = 0;

    if (given) {
        rc = address_parse(given, strlen(given), &address, err);
    } else if (c->resumes) {
        rc = address_parse(earlier, strcspn(earlier, ","), &address, err);
        /* A list starts with the host's name, and stands for every interface. */
        if (strchr(earlier, ',') || !strpbrk(address.host, ".:"))
            address.host[0] = '\0';
    }
    return rc < 0 ? rc : address_resolve_local(&address, local, err);
}

/* On another host than before, the earlier address does not exist and its port may be taken. The
 * agents then find the new one in the contact files. */
static int listen_nearby(struct collection *c, struct endpoint *local, struct error *err)
{
    int rc = intake_listen(&c->intake, local, err);

    if (c->request->listen)
        return rc;
    if (rc == -EADDRNOTAVAIL || rc == -EAFNOSUPPORT) {
        rc = address_resolve_local(&(struct address){"", endpoint_port(local)}, local, err);
        if (rc == 0)
            rc = intake_listen(&c->intake, local, err);
    }
    if (rc == -EADDRINUSE) {
        endpoint_set_port(local, 0);
        rc = intake_listen(&c->intake, local, err);
    }
    return rc;
}

static int start_listening(struct collection *c, struct error *err)
{
    struct buffer addresses = {0};
    struct endpoint local;
    int rc = choose_address(c, &local, err);

    if (rc < 0)
        return rc;
    rc = listen_nearby(c, &local, err);
    if (rc < 0)
        return error_set(err, rc, "%s; choose another address or port with --listen", err->message);
    address_list_own(&local, &addresses);
    if (c->resumes && strcmp(c->contact.addresses, buffer_string(&addresses)) != 0)
        log_progress("the address has changed; nodes that were given the earlier one with "
                     "--collector will keep their spools");
    text_copy(c->contact.addresses, sizeof(c->contact.addresses), buffer_string(&addresses));
    buffer_free(&addresses);
    return 0;
}

/* Agents look in their working directory, and for a job's file also beside the timeline. */
static struct path contact_place(const struct collection *c, const char *job)
{
    bool beside_timeline = job && access(c->request->directory, W_OK) < 0;
    return contact_path(beside_timeline ? path_directory(c->run.outputs.timeline.text).text
                                        : c->request->directory,
                        job);
}

static void publish(const struct collection *c, const char *job)
{
    struct error err;

    if (contact_write(contact_place(c, job).text, &c->contact, &err) < 0 && !c->request->launcher)
        log_warning("cannot leave a contact file in %s, so other nodes will find this collector "
                    "only with --collector",
                    c->request->directory);
}

/* Once the job is known, its agents have a file that no other collector will replace. */
static void publish_job(struct collection *c)
{
    struct error ignored;

    if (!c->run.source.job[0] || c->saved_contact || clock_now_ns() < c->save_ns)
        return;
    text_copy(c->contact.job, sizeof(c->contact.job), c->run.source.job);
    /* A disk that refuses this refuses the batches too, and that is reported. */
    c->saved_contact = outputs_save_contact(&c->run.outputs, &c->contact, &ignored) == 0;
    c->save_ns = clock_now_ns() + SAVE_AGAIN_NS;
    if (c->saved_contact || !c->published_job)
        publish(c, c->contact.job);
    c->published_job = true;
}

static void withdraw(const struct collection *c)
{
    contact_remove(contact_place(c, NULL).text, &c->contact);
    if (c->published_job)
        contact_remove(contact_place(c, c->contact.job).text, &c->contact);
}

static int start_launcher(struct collection *c, struct error *err)
{
    struct path settings[] = {
        path_format("OMPI_" CONTACT_ADDRESS_VARIABLE "=%s", c->contact.addresses),
        path_format("OMPI_" CONTACT_TOKEN_VARIABLE "=%s", c->contact.token),
    };
    const size_t prefix = strlen("OMPI_");
    char *environment[] = {settings[0].text, settings[0].text + prefix, settings[1].text,
                           settings[1].text + prefix, NULL};

    return child_start(c->child, c->request->launcher, environment, err);
}

/* The agent reads our messages and then our contact, until the pipe closes. */
static void report_to_agent(const struct collection *c)
{
    struct contact_text lines = contact_format(&c->contact);

    file_write_all(STDERR_FILENO, lines.text, strlen(lines.text));
    dup2(STDOUT_FILENO, STDERR_FILENO);
}

static int announce_start(struct collection *c, struct error *err)
{
    int rc = 0;

    if (c->request->launcher) {
        rc = start_launcher(c, err);
    } else if (c->request->job) {
        report_to_agent(c);
    } else {
        publish(c, NULL);
        log_progress("%s on %.*s; the timeline will be %s",
                     c->resumes ? "resuming the unfinished job" : "waiting for a job",
                     (int)strcspn(c->contact.addresses, ","), c->contact.addresses,
                     path_shortened(c->run.outputs.timeline.text));
    }
    /* Each node takes a descriptor. The launcher keeps the limit that the user set. */
    file_raise_open_limit();
    return rc;
}

static int route(void *context, const char *job, uint64_t stream, struct run **out,
                 struct error *err)
{
    struct run *run = context;

    (void)stream;
    if (run->stage != CT__STAGE__STAGE_COLLECTING ||
        (run->source.job[0] && strcmp(run->source.job, job) != 0))
        return error_set(err, -EBUSY, "it serves another job");
    text_copy(run->source.job, sizeof(run->source.job), job);
    *out = run;
    return 0;
}

/* Whatever can fail is tried before anything on the disk changes. */
static int start(struct collection *c, struct error *err)
{
    const char *timeline = c->request->analysis.timeline;
    int rc = naming_check_output(timeline, err);

    c->intake = (struct intake){c->contact.token, c->request->launcher, route, .context = &c->run,
                                .shards = &c->request->options.shards};
    if (rc == 0)
        rc = exports_check(&c->request->analysis.exports, timeline, err);
    if (rc == 0 && !ARRAY_PUSH(c->intake.runs, &c->run))
        rc = error_no_memory(err);
    if (rc == 0)
        rc = child_create(&c->child, err);
    if (rc == 0)
        rc = choose_identity(c, err);
    if (rc == 0)
        rc = start_listening(c, err);
    if (rc == 0)
        rc = outputs_claim(&c->run.outputs, timeline, c->resumes, err);
    batch_source_init(&c->run.source, c->contact.job);
    if (rc < 0 || (rc = run_open(&c->run, err)) < 0)
        return rc;
    publish_job(c);
    return announce_start(c, err);
}

static void watch_launcher(struct collection *c)
{
    bool ended = child_poll(c->child, &c->launcher_status);

    if (!c->request->launcher || c->launcher_ended_ns)
        return;
    c->stop_requests = child_stop_requests(c->child);
    if (ended)
        c->launcher_ended_ns = clock_now_ns();
}

static enum verdict judge(struct collection *c)
{
    const struct run *run = &c->run;

    watch_launcher(c);
    int64_t silence_ns = clock_now_ns() - MAX(run->heard_ns, c->launcher_ended_ns);
    enum verdict verdict = run_judge(run, silence_ns);

    if (c->request->launcher && !c->launcher_ended_ns)
        return GO_ON;
    /* A scheduler signals every process of a job, whose ends are still to be recorded. */
    if (verdict != COMPLETE && child_stop_requests(c->child) > c->stop_requests &&
        (!c->request->job || silence_ns > RUN_STRAGGLER_NS))
        return STOPPED;
    if (verdict == GO_ON && c->request->launcher && ledger_is_quiet(&run->ledger) &&
        !captures_are_busy(&run->captures) &&
        (!c->launcher_status || silence_ns > RUN_STRAGGLER_NS))
        return GAVE_UP;
    return verdict;
}

static void summarise(const struct collection *c, const struct report *report, bool for_here,
                      struct buffer *out)
{
    const char *timeline = c->run.outputs.timeline.text, *store = c->run.outputs.store.text;
    /* Unless the user started us, rank 0's warnings have come to the same terminal. */
    struct summary_context context = {
        .timeline = for_here ? path_shortened(timeline) : timeline,
        .store = for_here ? path_shortened(store) : store,
        .rank_0_has_warned = !for_here || c->request->launcher || c->request->job,
    };

    summary_add_all(report, &context, out);
}

/* While the main thread writes the timeline, another has the agents' connections. */
struct heartbeat {
    struct collection *collection;
    clockid_t writer_clock;
    atomic_bool is_over;
};

static int show_progress(void *context, struct error *err)
{
    struct heartbeat *heartbeat = context;
    int64_t worked_ns = 0;

    (void)err;
    /* Without a thread of its own, this would be called before the writing. */
    while (gettid() != getpid() && !atomic_load(&heartbeat->is_over)) {
        if (clock_has_advanced(heartbeat->writer_clock, &worked_ns))
            run_show_progress(&heartbeat->collection->run);
        intake_flush(&heartbeat->collection->intake);
        clock_sleep_ns(HEARTBEAT_CHECK_NS);
    }
    return 0;
}

static int analyse_and_show_progress(struct collection *c, const struct analysis_request *request,
                                     struct report *report, struct error *err)
{
    struct heartbeat heartbeat = {.collection = c};
    struct chore chore = {0};

    pthread_getcpuclockid(pthread_self(), &heartbeat.writer_clock);
    chore_start(&chore, show_progress, &heartbeat);
    int rc = analyse(request, report, err);

    atomic_store(&heartbeat.is_over, true);
    chore_wait(&chore);
    return rc;
}

static int write_timeline(struct collection *c)
{
    struct analysis_request request = c->request->analysis;
    struct buffer here = {0}, there = {0};
    struct report report = {0};
    struct error err;

    request.input =
        (struct input_request){(char *[]){c->run.outputs.store.text}, 1, .attempt = UNKNOWN};
    request.timeline = c->run.outputs.timeline.text;
    int rc = analyse_and_show_progress(c, &request, &report, &err);

    if (rc == 0) {
        summarise(c, &report, true, &here);
        summarise(c, &report, c->request->job, &there);
    } else {
        buffer_printf(
            &here,
            "error: %s; the events are safe in %s, from which 'collector merge' makes the "
            "timeline\n",
            err.message, c->run.outputs.store.text);
        buffer_add(&there, here.data, here.size);
    }
    file_write_all(STDERR_FILENO, here.data, here.size);
    /* The job may start again as soon as it hears of its end. */
    outputs_release(&c->run.outputs, false);
    run_announce(&c->run, buffer_string(&there));
    intake_flush(&c->intake);
    report_free(&report);
    buffer_free(&here);
    buffer_free(&there);
    return rc < 0 ? EXIT_FAILED : EXIT_DONE;
}

static int finish_without_job(struct collection *c)
{
    outputs_release(&c->run.outputs, true);
    if (c->run.said_blocked) {
        log_error("no event could be stored, so there is no timeline; the nodes have kept theirs");
        return EXIT_FAILED;
    }
    /* A doctor only pings. */
    if (!c->request->launcher || c->intake.was_pinged) {
        log_progress("no job came, so there is no timeline");
        return EXIT_DONE;
    }
    if (!c->launcher_status)
        log_error("no gpuagent reached this collector at %s, so there is no timeline; put gpuagent "
                  "before the "
                  "program, as in 'mpirun -np 8 gpuagent ./train'",
                  c->contact.addresses);
    return EXIT_FAILED;
}

static int serve(struct collection *c)
{
    enum verdict verdict;

    while ((verdict = judge(c)) == GO_ON) {
        intake_poll(&c->intake);
        publish_job(c);
        run_tend(&c->run);
    }
    bool has_job = c->run.ledger.latest;

    run_end(&c->run, has_job && verdict == GAVE_UP);
    intake_flush(&c->intake);
    keeper_close(&c->run.keeper);
    withdraw(c);
    outputs_seal(&c->run.outputs);
    return has_job ? write_timeline(c) : finish_without_job(c);
}

int collect_run(const struct collect_request *request)
{
    static struct collection c;
    struct error err;
    int rc = request->launcher ? child_check_command(request->launcher[0], &err) : 0;

    if (rc < 0) {
        log_error("%s", err.message);
        return child_exit_status_for(rc);
    }
    c.request = request;
    c.run.options = &request->options;
    c.run.outputs.lock_fd = -1;
    rc = start(&c, &err);
    int status = rc < 0 ? log_failure(&err) : serve(&c);

    if (rc < 0)
        withdraw(&c);
    intake_close(&c.intake);
    run_close(&c.run);
    free(c.intake.runs.items);
    outputs_release(&c.run.outputs, rc < 0 && !c.run.outputs.resumed);
    child_destroy(c.child);
    if (c.launcher_status)
        child_exit_alike(c.launcher_status);
    return status;
}
