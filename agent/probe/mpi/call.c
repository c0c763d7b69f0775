#include "agent/probe/mpi/call.h"

#include "base/clock.h"

/* A polling loop makes millions of calls that find nothing. After the first, those that are less
 * than POLL_GAP_NS apart are merged into one event of up to POLL_RUN_NS, with their count in
 * FIELD_CALLS. */
#define POLL_GAP_NS (20 * NS_PER_US)
#define POLL_RUN_NS (10 * NS_PER_MS)

static PROBE_THREAD_LOCAL struct {
    struct label *name; /* of the last call, if that found nothing */
    int64_t start_ns;
    int64_t end_ns;
    int64_t calls; /* merged calls that are not recorded yet */
} run;

PROBE_APART static void record_run(void)
{
    struct fields fields;

    fields_start(&fields, FIELD_CALLS, run.calls);
    if (run.calls)
        recorder_slice(CATEGORY_MPI, run.name, run.start_ns, run.end_ns, &fields);
    run.calls = 0;
}

static void on_thread_exit(void *unused)
{
    (void)unused;
    record_run();
}

static void on_fork_in_child(void)
{
    run.calls = 0;
}

DEFINE_WATCH_THREAD(on_thread_exit, on_fork_in_child)

PROBE_APART static void extend_run(struct call *call)
{

    if (!run.calls++) {
        run.start_ns = call->start_ns;
        watch_thread();
    }
    run.end_ns = call->end_ns;
    if (run.end_ns - run.start_ns > POLL_RUN_NS)
        record_run();
}

static void end_run(void)
{
    record_run();
    run.name = NULL;
}

bool call_enter(struct call *call, struct label *name)
{
    /* Acquire: pairs with the release at the end of MPI_Init, which publishes `library`. */
    if (!atomic_load_explicit(&library.traced, memory_order_acquire))
        return false;
    call->name = name;
    call->category = CATEGORY_MPI;
    call->start_ns = clock_now_ns();
    call->end_ns = 0;
    call->id = 0;
    call->rc = MPI_SUCCESS;
    call->begun = call->made = call->handed_over = call->polls = call->found_nothing = false;
    call->fields.present = 0;
    if (run.name && (run.name != name || call->start_ns - run.end_ns > POLL_GAP_NS))
        end_run();
    return true;
}

void call_begin(struct call *call)
{
    if (call->begun || call->polls)
        return;
    call->id = recorder_begin(call->category, call->name, call->start_ns, &call->fields);
    call->fields.present = 0;
    call->begun = true;
}

int64_t call_end_ns(struct call *call)
{
    if (!call->end_ns)
        call->end_ns = clock_now_ns();
    return call->end_ns;
}

int call_leave(struct call *call)
{
    if (call->handed_over)
        return call->rc;
    int64_t end_ns = call_end_ns(call);

    if (call->rc != MPI_SUCCESS)
        fields_set(&call->fields, FIELD_ERROR, call->rc);
    if (call->begun) {
        recorder_end(call->id, end_ns, &call->fields);
    } else if (call->found_nothing && run.name) {
        extend_run(call);
    } else {
        end_run();
        recorder_slice(call->category, call->name, call->start_ns, end_ns, &call->fields);
        run.name = call->found_nothing ? call->name : NULL;
        run.end_ns = end_ns;
    }
    return call->rc;
}
