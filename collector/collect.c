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
#include "collector/intake.h"
#include "collector/outputs.h"
#include "store/naming.h"

/* After a launcher has failed, how long its agents may still take to get in touch. */
#define STRAGGLER_NS (3 * NS_PER_S)

struct collection {
    const struct collect_request *request;
    struct child *child;
    struct outputs outputs;
    struct intake intake;
    struct contact contact;
    bool resumes;
    bool published_job;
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

static int start_listening(struct collection *c, struct error *err)
{
    struct buffer addresses = {0};
    struct endpoint local;
    int rc = choose_address(c, &local, err);

    if (rc < 0)
        return rc;
    rc = intake_listen(&c->intake, &local, err);
    if (rc == -EADDRINUSE && !c->request->listen && !c->resumes) {
        endpoint_set_port(&local, 0);
        rc = intake_listen(&c->intake, &local, err);
    }
    if (rc < 0)
        return error_set(err, rc, "%s; choose another address or port with --listen", err->message);
    address_list_own(&local, &addresses);
    text_copy(c->contact.addresses, sizeof(c->contact.addresses), buffer_string(&addresses));
    buffer_free(&addresses);
    return 0;
}

/* Agents look in their working directory, and for a job's file also beside the timeline. */
static struct path contact_place(const struct collection *c, const char *job)
{
    bool beside_timeline = job && access(c->request->directory, W_OK) < 0;
    return contact_path(beside_timeline ? path_directory(c->outputs.timeline.text).text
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
static int publish_job(struct collection *c, struct error *err)
{
    if (c->published_job || !c->intake.source.job[0])
        return 0;
    c->published_job = true;
    text_copy(c->contact.job, sizeof(c->contact.job), c->intake.source.job);
    publish(c, c->contact.job);
    return outputs_save_contact(&c->outputs, &c->contact, err);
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
                     path_shortened(c->outputs.timeline.text));
    }
    /* Each node takes a descriptor. The launcher keeps the limit that the user set. */
    file_raise_open_limit();
    return rc;
}

/* Whatever can fail is tried before anything on the disk changes. */
static int start(struct collection *c, struct error *err)
{
    const char *timeline = c->request->analysis.timeline;
    int rc = naming_check_output(timeline, err);

    c->intake.token = c->contact.token;
    c->intake.timeline = c->outputs.timeline.text;
    c->intake.runs_launcher = c->request->launcher;
    if (rc == 0)
        rc = child_create(&c->child, err);
    if (rc == 0)
        rc = choose_identity(c, err);
    if (rc == 0)
        rc = start_listening(c, err);
    if (rc == 0)
        rc = outputs_claim(&c->outputs, timeline, c->resumes, err);
    if (rc == 0)
        rc = intake_open_store(&c->intake, c->outputs.store.text, c->contact.job, err);
    if (rc == 0)
        rc = publish_job(c, err);
    return rc < 0 ? rc : announce_start(c, err);
}

enum verdict {
    GO_ON,
    COMPLETE,
    STOPPED,
    GAVE_UP,
};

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
    const struct ledger *ledger = &c->intake.ledger;

    watch_launcher(c);
    int64_t silence_ns = clock_now_ns() - MAX(c->intake.heard_ns, c->launcher_ended_ns);

    if (c->request->launcher && !c->launcher_ended_ns)
        return GO_ON;
    if (ledger_is_complete(ledger))
        return COMPLETE;
    /* A scheduler signals every process of a job, whose ends are still to be recorded. */
    if (child_stop_requests(c->child) > c->stop_requests &&
        (!c->request->job || silence_ns > STRAGGLER_NS))
        return STOPPED;
    if (ledger_is_quiet(ledger) && c->request->launcher &&
        (!c->launcher_status || silence_ns > STRAGGLER_NS))
        return GAVE_UP;
    /* Ranks that do not know how many they are can only be waited for. */
    if (ledger_is_quiet(ledger) && (ledger->ranks.count || ledger->has_launcher) && !ledger->size &&
        silence_ns > STRAGGLER_NS)
        return COMPLETE;
    return c->intake.source.job[0] && silence_ns > c->request->silence_ns ? GAVE_UP : GO_ON;
}

/* A store that cannot be written must not end the launcher with us. */
static int outlast_launcher(struct collection *c, const struct error *err)
{
    log_error("%s; the agents keep their events in spools", err->message);
    withdraw(c);
    intake_close(&c->intake);
    c->intake = (struct intake){0};
    for (watch_launcher(c); c->request->launcher && !c->launcher_ended_ns; watch_launcher(c))
        clock_sleep_ns(10 * NS_PER_MS);
    return EXIT_FAILED;
}

static void summarise(const struct collection *c, const struct report *report, bool for_here,
                      struct buffer *out)
{
    const char *timeline = c->outputs.timeline.text, *store = c->outputs.store.text;
    /* Unless the user started us, rank 0's warnings have come to the same terminal. */
    struct summary_context context = {
        .timeline = for_here ? path_shortened(timeline) : timeline,
        .store = for_here ? path_shortened(store) : store,
        .rank_0_has_warned = !for_here || c->request->launcher || c->request->job,
    };

    summary_add_all(report, &context, out);
}

static int write_timeline(struct collection *c)
{
    struct analysis_request request = c->request->analysis;
    struct buffer here = {0}, there = {0};
    struct report report = {0};
    struct error err;

    request.input =
        (struct input_request){(char *[]){c->outputs.store.text}, 1, .attempt = UNKNOWN};
    request.timeline = c->outputs.timeline.text;
    int rc = analyse(&request, &report, &err);

    if (rc == 0) {
        summarise(c, &report, true, &here);
        summarise(c, &report, c->request->job, &there);
    } else {
        buffer_printf(
            &here,
            "error: %s; the events are safe in %s, from which 'collector merge' makes the "
            "timeline\n",
            err.message, c->outputs.store.text);
        buffer_add(&there, here.data, here.size);
    }
    file_write_all(STDERR_FILENO, here.data, here.size);
    /* The job may start again as soon as it hears of its end. */
    outputs_release(&c->outputs, false);
    intake_announce(&c->intake, buffer_string(&there));
    report_free(&report);
    buffer_free(&here);
    buffer_free(&there);
    return rc < 0 ? EXIT_FAILED : EXIT_DONE;
}

static int finish_without_job(struct collection *c)
{
    outputs_release(&c->outputs, true);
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
    enum verdict verdict = GO_ON;
    struct error err;
    int rc = 0;

    while (rc == 0 && (verdict = judge(c)) == GO_ON) {
        if ((rc = intake_poll(&c->intake, &err)) == 0)
            rc = publish_job(c, &err);
    }
    bool has_job = c->intake.ledger.latest;

    if (rc == 0 && has_job)
        rc = intake_end(&c->intake, verdict == GAVE_UP, &err);
    if (rc < 0)
        return outlast_launcher(c, &err);
    withdraw(c);
    outputs_seal(&c->outputs);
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
    c.outputs.lock_fd = -1;
    rc = start(&c, &err);
    int status = rc < 0 ? log_failure(&err) : serve(&c);

    if (rc < 0)
        withdraw(&c);
    intake_close(&c.intake);
    outputs_release(&c.outputs, rc < 0 && !c.outputs.resumed);
    child_destroy(c.child);
    if (c.launcher_status)
        child_exit_alike(c.launcher_status);
    return status;
}
