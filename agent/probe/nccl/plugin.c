/* Contexts and handles are numbers wherever NCCL passes them back after their end, or to another
 * process: a context is the communicator's id, and an operation's handle its FIELD_OPERATION. */
#include "agent/probe/nccl/plugin.h"

#include <string.h>
#include <unistd.h>

#include "agent/probe/cuda/launch.h"
#include "agent/probe/nccl/enqueue.h"
#include "agent/probe/nccl/proxy.h"
#include "agent/probe/recorder.h"
#include "agent/probe/symbols.h"
#include "base/hash.h"
#include "base/job.h"

#define SUCCESS 0
#define INVALID_USAGE 5

#define FIRST_WITH_PLUGINS 22300

#define ENQUEUE_TYPES (NCCL_GROUP | NCCL_COLL | NCCL_P2P)
#define NETWORK_TYPES (NCCL_PROXY_OP | NCCL_PROXY_STEP)

/* Set to 0, it keeps NCCL from timing its channels, which docs/nccl.md gives reasons for. */
#define TIMING_VARIABLE "CLUSTERTRACE_NCCL_TIMING"

#define UPGRADE "; upgrade to NCCL 2.27 or later"

/* The low bits of a handle, below a number or an aligned pointer. */
enum tag {
    TAG_LAUNCH = 1,
    TAG_OPERATION,
    TAG_CHANNEL,
    TAG_SENDING,
    TAG_STEP,
};

#define TAG_BITS 3

static int own_pid;

/* NOLINTBEGIN(performance-no-int-to-ptr) */

static void *as_pointer(uint64_t number)
{
    return (void *)(uintptr_t)number;
}

/* NOLINTEND(performance-no-int-to-ptr) */

static void *number_handle(int64_t number, enum tag tag)
{
    return as_pointer((uint64_t)number << TAG_BITS | tag);
}

static void *pointer_handle(void *pointer, enum tag tag)
{
    return pointer ? (char *)pointer + tag : NULL;
}

static enum tag tag_of(const void *handle)
{
    return (uintptr_t)handle & ((1 << TAG_BITS) - 1);
}

static void *pointer_of(void *handle)
{
    return (char *)handle - tag_of(handle);
}

/* 0 if the handle is no operation's. */
static int64_t operation_of(const void *handle)
{
    return tag_of(handle) == TAG_OPERATION ? (int64_t)((uintptr_t)handle >> TAG_BITS) : 0;
}

static void *start_enqueue(uint64_t type, uint64_t communicator, int rank,
                           const struct nccl_coll *coll, const struct nccl_method *method,
                           const struct nccl_p2p *p2p)
{
    if (type == NCCL_GROUP) {
        nccl_enqueue_launch();
        return number_handle(0, TAG_LAUNCH);
    }
    if (type == NCCL_COLL)
        return number_handle(nccl_enqueue_collective(communicator, rank, coll, method),
                             TAG_OPERATION);
    if (type == NCCL_P2P)
        return number_handle(nccl_enqueue_message(communicator, rank, p2p), TAG_OPERATION);
    return NULL;
}

static void *start(uint64_t type, uint64_t communicator, const struct nccl_event_v4 *event)
{
    const struct nccl_proxy_op *op = &event->proxy_op;

    if (type == NCCL_PROXY_STEP)
        return tag_of(event->parent) == TAG_SENDING
                   ? pointer_handle(pointer_of(event->parent), TAG_STEP)
                   : NULL;
    /* When this process sends on another's behalf, the parent is that one's. */
    if (type == NCCL_PROXY_OP && op->is_send)
        return pointer_handle(
            nccl_sending_begin(communicator, event->rank, op,
                               op->pid == own_pid ? operation_of(event->parent) : 0),
            TAG_SENDING);
    if (type == NCCL_KERNEL_CHANNEL && operation_of(event->parent))
        return pointer_handle(
            nccl_channel_begin(operation_of(event->parent), (int64_t)event->kernel_channel.gpu_ns),
            TAG_CHANNEL);
    return start_enqueue(type, communicator, event->rank, &event->coll, &event->method,
                         &event->p2p);
}

static int start_v5(void *context, void **handle, const struct nccl_event_v4 *event)
{
    *handle = start(event->type_v5, (uintptr_t)context, event);
    return SUCCESS;
}

static int start_v4(void *context, void **handle, const struct nccl_event_v4 *event)
{
    *handle = start(event->type_v4, (uintptr_t)context, event);
    return SUCCESS;
}

static int start_v3(void *context, void **handle, const struct nccl_event_v2 *event)
{
    (void)context;
    *handle = start_enqueue(event->type, event->communicator, event->rank, &event->coll,
                            &event->method_v3, &event->p2p);
    return SUCCESS;
}

static int start_v2(void *context, void **handle, const struct nccl_event_v2 *event)
{
    (void)context;
    *handle = start_enqueue(event->type, event->communicator, event->rank, &event->coll,
                            &event->method_v2, &event->p2p);
    return SUCCESS;
}

static int record_state(void *handle, int state, const union nccl_state_argument *argument)
{
    if (state == NCCL_STEP_SEND_WAIT && tag_of(handle) == TAG_STEP && argument)
        nccl_step_begin(pointer_of(handle), argument->bytes);
    else if (state == NCCL_CHANNEL_STOP && tag_of(handle) == TAG_CHANNEL && argument)
        nccl_channel_stopped(pointer_of(handle), (int64_t)argument->gpu_ns);
    return SUCCESS;
}

static int stop_event(void *handle)
{
    if (tag_of(handle) == TAG_STEP)
        nccl_step_end(pointer_of(handle));
    else if (tag_of(handle) == TAG_CHANNEL)
        nccl_channel_end(pointer_of(handle));
    else if (tag_of(handle) == TAG_SENDING)
        nccl_sending_end(pointer_of(handle));
    return SUCCESS;
}

static int init_v5(void **context, uint64_t id, int *mask, const char *name, int nodes, int ranks,
                   int rank, void *logger)
{
    (void)name;
    (void)nodes;
    (void)logger;
    const char *timing = job_setting(TIMING_VARIABLE);
    bool timed = !timing || strcmp(timing, "0") != 0;

    /* NCCL gives one id to every communicator that is shrunk from the same parent. */
    id = hash_pair(id, (uint64_t)ranks);
    *context = as_pointer(id);
    *mask = recorder_wants("nccl")
                ? ENQUEUE_TYPES | NETWORK_TYPES | (timed ? NCCL_KERNEL_CHANNEL : 0)
                : 0;
    own_pid = getpid();
    if (*mask)
        nccl_enqueue_open(id, rank, ranks, timed);
    return SUCCESS;
}

static int init_v4(void **context, int *mask, const char *name, uint64_t id, int nodes, int ranks,
                   int rank, void *logger)
{
    return init_v5(context, id, mask, name, nodes, ranks, rank, logger);
}

static int finalize_v4(void *context)
{
    nccl_enqueue_close((uintptr_t)context);
    return SUCCESS;
}

static bool is_first_word(void)
{
    static atomic_flag said = ATOMIC_FLAG_INIT;
    return recorder_wants("nccl") &&
           !atomic_flag_test_and_set_explicit(&said, memory_order_relaxed);
}

static int init_v2(void **context, int *mask)
{
    *context = NULL;
    *mask = recorder_wants("nccl") ? ENQUEUE_TYPES : 0;
    if (*mask)
        cuda_launch_watch();
    if (is_first_word())
        recorder_note(
            "NCCL before 2.27 does not time its work, so operations last as long as their kernels, "
            "and link rates and graph replays are missing" UPGRADE);
    return SUCCESS;
}

static int finalize_v2(void *context)
{
    (void)context;
    return SUCCESS;
}

/* NCCL runs on without a plugin whose start fails. */
static int init_v1(void **context, int *mask)
{
    *context = NULL;
    *mask = 0;
    if (is_first_word())
        recorder_note(
            "NCCL's operations are not traced, only its kernels: this is NCCL 2.23" UPGRADE);
    return INVALID_USAGE;
}

void nccl_plugin_check_version(void)
{
    int (*get_version)(int *) = (int (*)(int *))symbols_find("ncclGetVersion");
    int version = 0;

    if (get_version && get_version(&version) == SUCCESS && version < FIRST_WITH_PLUGINS &&
        is_first_word())
        recorder_note(
            "NCCL's operations are not traced, only its kernels: NCCL %d.%d has no profiler "
            "interface" UPGRADE,
            version / 10000, version / 100 % 100);
}

#define NAME "clustertrace"

PROBE_EXPORT const nccl_plugin_v5 ncclProfiler_v5 = {NAME,       init_v5,      start_v5,
                                                     stop_event, record_state, finalize_v4};
PROBE_EXPORT const nccl_plugin_v4 ncclProfiler_v4 = {NAME,       init_v4,      start_v4,
                                                     stop_event, record_state, finalize_v4};
PROBE_EXPORT const nccl_plugin_v2 ncclProfiler_v3 = {NAME,       init_v2,      start_v3,
                                                     stop_event, record_state, finalize_v2};
PROBE_EXPORT const nccl_plugin_v2 ncclProfiler_v2 = {NAME,       init_v2,      start_v2,
                                                     stop_event, record_state, finalize_v2};
PROBE_EXPORT const nccl_plugin_v2 ncclProfiler_v1 = {NAME,       init_v1,      NULL,
                                                     stop_event, record_state, finalize_v2};
