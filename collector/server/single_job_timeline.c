#include "collector/server/single_job_timeline.h"

#include <unistd.h>

#include "analysis/report/summary.h"
#include "base/process/background_thread.h"
#include "base/text.h"
#include "collector/job/timeline_task.h"
#include "collector/output/provenance.h"

#define HEARTBEAT_CHECK_NS (5 * NS_PER_MS)

static void summarise(const struct single_job_request *request, const struct outputs *outputs,
                      const struct report *report, bool for_here, struct buffer *out)
{
    const char *timeline = outputs->timeline.text, *store = outputs->store.text;
    /* Unless the user started us, rank 0's warnings have come to the same terminal. */
    struct summary_context context = {
        .timeline = for_here ? path_shortened(timeline) : timeline,
        .store = for_here ? path_shortened(store) : store,
        .rank_0_has_warned = !for_here || request->launcher || request->job,
    };

    summary_add_all(report, &context, out);
}

/* While the main thread writes the timeline, another has the agents' connections. */
struct heartbeat {
    struct agent_rpc *intake;
    struct run *run;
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
            run_show_progress(heartbeat->run);
        agent_rpc_flush(heartbeat->intake);
        clock_sleep_ns(HEARTBEAT_CHECK_NS);
    }
    return 0;
}

static int analyse_and_show_progress(struct agent_rpc *intake, struct run *run,
                                     const struct analysis_request *request, struct report *report,
                                     struct error *err)
{
    struct heartbeat heartbeat = {.intake = intake, .run = run};
    struct background_thread chore = {0};

    pthread_getcpuclockid(pthread_self(), &heartbeat.writer_clock);
    background_thread_start(&chore, show_progress, &heartbeat);
    int rc = analyse(request, report, err);

    atomic_store(&heartbeat.is_over, true);
    background_thread_wait(&chore);
    return rc;
}

static void describe_failure(const struct error *err, const char *store, struct buffer *out)
{
    buffer_add_string(out, "error: ");
    text_add_printable(out, err->message);
    buffer_add_char(out, '\n');
    timeline_task_add_remedy(store, 0, out);
}

int single_job_timeline_write(const struct single_job_request *request, struct agent_rpc *intake,
                              struct run *run, struct buffer *here, struct buffer *there)
{
    struct analysis_request analysis = request->analysis;
    struct report report = {0};
    struct error err;
    int rc = outputs_make_way(&run->outputs, &err);

    analysis.input =
        (struct input_request){(char *[]){run->outputs.store.text}, 1, .attempt = UNKNOWN};
    analysis.timeline = run->outputs.timeline.text;
    if (rc == 0)
        rc = analyse_and_show_progress(intake, run, &analysis, &report, &err);
    if (rc == 0) {
        provenance_add_file(&run->outputs, run->outputs.timeline.text);
        summarise(request, &run->outputs, &report, true, here);
        summarise(request, &run->outputs, &report, request->job, there);
    } else {
        describe_failure(&err, run->outputs.store.text, here);
        describe_failure(&err, run->outputs.store.text, there);
    }
    report_free(&report);
    return rc;
}
