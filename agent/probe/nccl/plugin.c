/* NCCL's callbacks, for each version of the interface. Contexts and event handles are numbers
 * instead of pointers wherever NCCL may pass them back after the event has ended, or to another
 * process. The number in an operation's handle is its FIELD_OPERATION. */
#include "agent/probe/nccl/plugin.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "agent/probe/cuda/launch.h"
#include "agent/probe/nccl/calls.h"
#include "agent/probe/nccl/channels.h"
#include "agent/probe/nccl/proxy.h"
#include "agent/probe/nccl/sending.h"
#include "agent/probe/python/sampler.h"
#include "agent/probe/symbols.h"
#include "base/model/job_identity.h"

#define SUCCESS 0
#define INVALID_USAGE 5

#define FIRST_WITH_PLUGINS 22300

#define ENQUEUE_TYPES (NCCL_GROUP | NCCL_COLL | NCCL_P2P)
#define NETWORK_TYPES (NCCL_PROXY_OP | NCCL_PROXY_STEP)

#define UPGRADE "; upgrade to NCCL 2.27 or later"

/* The low bits of a handle, which say what kind of event it is. */
enum handle_tag {
    /* With these tags, the other bits are a number. */
    TAG_LAUNCH = 1,
    TAG_COLLECTIVE,
    TAG_MESSAGE,
    TAG_GROUP_CALL,
    TAG_CALL,
    TAG_CAPTURE,

    /* With these, they are a pointer. */
    TAG_CHANNEL,
    TAG_SENDING,
    TAG_COUNTED_STEP, /* these two point to a struct nccl_sending */
    TAG_TIMED_STEP,
    TAG_RECEIVING, /* and these two to a struct nccl_progress */
    TAG_FIRST_RECEIVED,
};

#define TAG_BITS NCCL_ALIGNMENT_BITS

/* Relaxed: NCCL always calls `init`, which sets them, before any callback that reads them. */
static _Atomic int own_pid;
static atomic_bool captures_can_hang;

/* NOLINTBEGIN(performance-no-int-to-ptr) */

static void *as_pointer(uint64_t number)
{
    return (void *)(uintptr_t)number;
}

/* NOLINTEND(performance-no-int-to-ptr) */

static void *number_handle(int64_t number, enum handle_tag tag)
{
    return as_pointer((uint64_t)number << TAG_BITS | tag);
}

static void *pointer_handle(void *pointer, enum handle_tag tag)
{
    return pointer ? (char *)pointer + tag : NULL;
}

static enum handle_tag tag_of(const void *handle)
{
    return (uintptr_t)handle & ((1 << TAG_BITS) - 1);
}

static void *pointer_of(void *handle)
{
    return (char *)handle - tag_of(handle);
}

static int64_t number_of(const void *handle)
{
    return (int64_t)((uintptr_t)handle >> TAG_BITS);
}

/* 0 if the handle is not an operation's. */
static int64_t operation_of(const void *handle)
{
    return tag_of(handle) == TAG_COLLECTIVE || tag_of(handle) == TAG_MESSAGE ? number_of(handle)
                                                                             : 0;
}

static struct nccl_origin origin_of(const void *handle)
{
    if (tag_of(handle) == TAG_CALL)
        return (struct nccl_origin){ORIGIN_CALL, number_of(handle)};
    if (tag_of(handle) == TAG_CAPTURE)
        return (struct nccl_origin){ORIGIN_CAPTURE, number_of(handle)};
    return (struct nccl_origin){ORIGIN_UNKNOWN, 0};
}

static void warn_of_captures(void)
{
    if (LOAD_RELAXED(captures_can_hang))
        NOTE_ONCE("with " NCCL_TIMING_VARIABLE "=1, capturing a CUDA graph can make NCCL before "
                  "2.31 hang in ncclCommDestroy; unset the variable, or upgrade NCCL");
}

static void *origin_handle(struct nccl_origin origin)
{
    if (origin.kind == ORIGIN_UNKNOWN)
        return NULL;
    if (origin.kind == ORIGIN_CALL)
        return number_handle(origin.number, TAG_CALL);
    warn_of_captures();
    return number_handle(origin.number, TAG_CAPTURE);
}

static void *start_launch(void)
{
    nccl_calls_report_launch();
    return number_handle(0, TAG_LAUNCH);
}

static void *start_collective(uint64_t context, const void *parent, const struct nccl_coll *coll,
                              const struct nccl_method *method, bool is_symmetric)
{
    return number_handle(
        nccl_calls_report_collective(context, origin_of(parent), coll, method, is_symmetric),
        TAG_COLLECTIVE);
}

static void *start_message(uint64_t context, const void *parent, const struct nccl_p2p *p2p)
{
    return number_handle(nccl_calls_report_message(context, origin_of(parent), p2p), TAG_MESSAGE);
}

static void *start_proxy_op(uint64_t context, const struct nccl_event_v4 *event)
{
    const struct nccl_proxy_op *op = &event->proxy_op;
    int64_t operation = operation_of(event->parent);
    struct nccl_progress *progress = NULL;

    /* When this proxy sends on behalf of another process, the parent handle is that process's. */
    if (operation && op->pid == LOAD_RELAXED(own_pid))
        progress = nccl_progress_hold(operation, tag_of(event->parent) == TAG_MESSAGE, op->is_send);
    if (!op->is_send)
        return pointer_handle(progress, TAG_RECEIVING);
    return pointer_handle(nccl_sending_begin(context, event->rank, op, progress), TAG_SENDING);
}

static void *start_channel(const struct nccl_event_v4 *event)
{
    int64_t operation = operation_of(event->parent);

    if (!operation)
        return NULL;
    return pointer_handle(nccl_channel_begin(operation, (int64_t)event->kernel_channel.gpu_ns),
                          TAG_CHANNEL);
}

PROBE_APART static void *start_other(int version, uint64_t type, uint64_t context,
                                     const struct nccl_event_v4 *event)
{
    switch (type) {
    case NCCL_GROUP_API:
        nccl_calls_begin_group();
        return number_handle(0, TAG_GROUP_CALL);
    case NCCL_COLL_API:
        return origin_handle(nccl_calls_add_collective(context, &event->coll_api));
    case NCCL_P2P_API:
        return origin_handle(nccl_calls_add_message(context, &event->p2p_api));
    case NCCL_GROUP:
        return start_launch();
    case NCCL_COLL:
        return start_collective(context, event->parent, &event->coll, &event->method,
                                version >= 7 && event->is_symmetric_v7);
    case NCCL_COPY_ENGINE_COLL:
        return start_collective(context, event->parent, &event->coll, NULL, false);
    case NCCL_P2P:
        return start_message(context, event->parent, &event->p2p);
    case NCCL_PROXY_OP:
        return start_proxy_op(context, event);
    case NCCL_KERNEL_CHANNEL:
        return start_channel(event);
    default:
        return NULL;
    }
}

/* Returning NULL skips the step: NCCL makes no further calls for an event without a handle. */
static void *start_step(const struct nccl_event_v4 *event)
{
    if (tag_of(event->parent) == TAG_SENDING) {
        struct nccl_sending *sending = pointer_of(event->parent);
        enum nccl_step_use use = nccl_step_post(sending);

        if (use == STEP_SKIPPED)
            return NULL;
        return pointer_handle(sending, use == STEP_TIMED ? TAG_TIMED_STEP : TAG_COUNTED_STEP);
    }
    if (tag_of(event->parent) != TAG_RECEIVING || event->step != 0)
        return NULL;
    struct nccl_progress *progress = pointer_of(event->parent);

    return nccl_progress_needs_receives(progress) ? pointer_handle(progress, TAG_FIRST_RECEIVED)
                                                  : NULL;
}

static int start(int version, uint64_t type, void *context, void **handle,
                 const struct nccl_event_v4 *event)
{
    if (type == NCCL_PROXY_STEP)
        *handle = start_step(event);
    else
        *handle = start_other(version, type, (uintptr_t)context, event);
    return SUCCESS;
}

PROBE_HOT static int start_v7(void *context, void **handle, const struct nccl_event_v4 *event)
{
    return start(7, event->type_v5, context, handle, event);
}

PROBE_HOT static int start_v5(void *context, void **handle, const struct nccl_event_v4 *event)
{
    return start(5, event->type_v5, context, handle, event);
}

PROBE_HOT static int start_v4(void *context, void **handle, const struct nccl_event_v4 *event)
{
    return start(4, event->type_v4, context, handle, event);
}

static void *start_old(uint64_t context, const struct nccl_event_v2 *event,
                       const struct nccl_method *method)
{
    if (event->type == NCCL_GROUP)
        return start_launch();
    if (event->type != NCCL_COLL && event->type != NCCL_P2P)
        return NULL;
    nccl_member_identify(context, event->communicator, event->rank);
    if (event->type == NCCL_P2P)
        return start_message(context, NULL, &event->p2p);
    return start_collective(context, NULL, &event->coll, method, false);
}

static int start_v3(void *context, void **handle, const struct nccl_event_v2 *event)
{
    *handle = start_old((uintptr_t)context, event, &event->method_v3);
    return SUCCESS;
}

static int start_v2(void *context, void **handle, const struct nccl_event_v2 *event)
{
    *handle = start_old((uintptr_t)context, event, &event->method_v2);
    return SUCCESS;
}

static int record_state(void *handle, int state, const union nccl_state_argument *argument)
{
    enum handle_tag tag = tag_of(handle);

    if (tag == TAG_TIMED_STEP || tag == TAG_COUNTED_STEP) {
        if (state == NCCL_STEP_SEND_PEER_WAIT)
            nccl_step_written(pointer_of(handle));
        else if (state == NCCL_STEP_SEND_WAIT && argument)
            nccl_step_taken(pointer_of(handle), argument->bytes, tag == TAG_TIMED_STEP);
    } else if (tag == TAG_FIRST_RECEIVED && state == NCCL_STEP_RECV_GPU_WAIT) {
        nccl_progress_await_gpu(pointer_of(handle));
    } else if (tag == TAG_GROUP_CALL && state == NCCL_GROUP_END_ENTERED) {
        nccl_calls_submit_group();
    } else if (tag == TAG_CHANNEL && state == NCCL_CHANNEL_STOP && argument) {
        nccl_channel_stopped(pointer_of(handle), (int64_t)argument->gpu_ns);
    }
    return SUCCESS;
}

static int stop_event(void *handle)
{
    switch (tag_of(handle)) {
    case TAG_TIMED_STEP:
        nccl_step_done(pointer_of(handle));
        break;
    case TAG_SENDING:
        nccl_sending_end(pointer_of(handle));
        break;
    case TAG_FIRST_RECEIVED:
        nccl_progress_start(pointer_of(handle));
        break;
    case TAG_RECEIVING:
        nccl_progress_release(pointer_of(handle));
        break;
    case TAG_CHANNEL:
        nccl_channel_end(pointer_of(handle));
        break;
    case TAG_GROUP_CALL:
        nccl_calls_end_group();
        break;
    default:
        break;
    }
    return SUCCESS;
}

static bool wants_timing(int version)
{
    const char *timing = job_setting(NCCL_TIMING_VARIABLE);

    if (!timing || !strcmp(timing, "0"))
        return false;
    if (strcmp(timing, "1") != 0) {
        NOTE_ONCE("NCCL's channels are not timed: " NCCL_TIMING_VARIABLE
                  " is '%s'; set it to 1 or 0",
                  timing);
        return false;
    }
    /* gpuagent sets the guard only if it sees the timing variable itself. It is too late to set it
     * safely here. */
    if (version >= 5 && !getenv(NCCL_GUARD_VARIABLE)) {
        NOTE_ONCE("NCCL's channels are not timed, since a broadcast could then hang or "
                  "crash the job; set " NCCL_GUARD_VARIABLE "=0 on every rank as well");
        return false;
    }
    STORE_RELAXED(captures_can_hang, version < 7);
    /* Version 4 does not report graph captures, so warn in any case. */
    if (version == 4)
        warn_of_captures();
    return true;
}

static int init(int version, void **context, int *mask, uint64_t id, const char *name, int ranks,
                int rank)
{
    *context = NULL;
    if (!recorder_wants("nccl")) {
        *mask = 0;
        return SUCCESS;
    }
    clustertrace_probe_sample_stacks(NULL, 0);
    bool timed = version >= 4 && wants_timing(version);
    int wanted = ENQUEUE_TYPES;

    if (version >= 4)
        wanted |= NETWORK_TYPES;
    if (version >= 6)
        wanted |= NCCL_COPY_ENGINE_COLL;
    if (timed)
        wanted |= NCCL_KERNEL_CHANNEL;
    STORE_RELAXED(own_pid, getpid());
    cuda_launch_watch();
    *context = as_pointer(nccl_member_open(id, name, rank, ranks, timed));
    /* Stored once, complete: all communicators share the mask, and other threads may be reading
     * it. */
    *mask = wanted;
    return SUCCESS;
}

/* From version 5 on, `init` has the same parameters. */
#define DEFINE_INIT(version)                                                             \
    static int init_v##version(void **context, uint64_t id, int *mask, const char *name, \
                               int nodes, int ranks, int rank, void *logger)             \
    {                                                                                    \
        (void)nodes;                                                                     \
        (void)logger;                                                                    \
        return init(version, context, mask, id, name, ranks, rank);                      \
    }

DEFINE_INIT(5)
DEFINE_INIT(6)
DEFINE_INIT(7)

static int init_v4(void **context, int *mask, const char *name, uint64_t id, int nodes, int ranks,
                   int rank, void *logger)
{
    (void)nodes;
    (void)logger;
    return init(4, context, mask, id, name, ranks, rank);
}

static int finalize(void *context)
{
    nccl_member_close((uintptr_t)context);
    return SUCCESS;
}

static bool should_warn_of_version(void)
{
    static atomic_flag said = ATOMIC_FLAG_INIT;
    return recorder_wants("nccl") &&
           !atomic_flag_test_and_set_explicit(&said, memory_order_relaxed);
}

static int init_v2(void **context, int *mask)
{
    if (should_warn_of_version())
        recorder_note(
            "NCCL before 2.27 does not time its work, so operations last as long as their kernels, "
            "and link rates and graph replays are missing" UPGRADE);
    return init(2, context, mask, 0, NULL, 0, 0);
}

/* Refuses version 1. NCCL carries on without a plugin whose `init` fails. */
static int init_v1(void **context, int *mask)
{
    *context = NULL;
    *mask = 0;
    if (should_warn_of_version())
        recorder_note(
            "NCCL's operations are not traced, only its kernels: this is NCCL 2.23" UPGRADE);
    return INVALID_USAGE;
}

void nccl_plugin_check_version(void)
{
    int (*get_version)(int *) = (int (*)(int *))symbols_find("ncclGetVersion");
    int version = 0;

    if (get_version && get_version(&version) == SUCCESS && version < FIRST_WITH_PLUGINS &&
        should_warn_of_version())
        recorder_note(
            "NCCL's operations are not traced, only its kernels: NCCL %d.%d has no profiler "
            "interface" UPGRADE,
            version / 10000, version / 100 % 100);
}

#define PLUGIN(init, start)                                             \
    {                                                                   \
        "clustertrace", init, start, stop_event, record_state, finalize \
    }

PROBE_EXPORT const nccl_plugin_v5 ncclProfiler_v7 = PLUGIN(init_v7, start_v7);
PROBE_EXPORT const nccl_plugin_v5 ncclProfiler_v6 = PLUGIN(init_v6, start_v5);
PROBE_EXPORT const nccl_plugin_v5 ncclProfiler_v5 = PLUGIN(init_v5, start_v5);
PROBE_EXPORT const nccl_plugin_v4 ncclProfiler_v4 = PLUGIN(init_v4, start_v4);
PROBE_EXPORT const nccl_plugin_v2 ncclProfiler_v3 = PLUGIN(init_v2, start_v3);
PROBE_EXPORT const nccl_plugin_v2 ncclProfiler_v2 = PLUGIN(init_v2, start_v2);
PROBE_EXPORT const nccl_plugin_v2 ncclProfiler_v1 = PLUGIN(init_v1, NULL);
