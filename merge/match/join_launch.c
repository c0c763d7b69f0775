/* Joins the events that share a CUDA correlation id: the call, the GPU work that it launched, and
 * the page faults on which that work stalled. Copies are reported as device transfers. */
#include "base/file.h"
#include "merge/match/join.h"

struct gpu_launch {
    struct join *join;
    struct match_member *first, *end;
    struct match_member *call; /* NULL if it was not recorded */
    int64_t match;             /* the match id of its copies, or 0 */
    bool staged; /* its copies are the two halves of a GPU-to-GPU copy through host memory */
};

static const char *device_of(const struct gpu_launch *launch, const struct match_member *copy,
                             enum field end)
{
    return trace_name(launch->join->trace, (uint64_t)fields_get(&copy->event.fields, end, 0));
}

static bool is_copy(const struct match_member *member)
{
    return member->event.category == CATEGORY_GPU_MEMCPY;
}

/* Whether the member is a copy between the host and a GPU, with the host at `end`: FIELD_SRC_DEVICE
 * or FIELD_DST_DEVICE. */
static bool has_host_at(const struct gpu_launch *launch, const struct match_member *member,
                        enum field end)
{
    enum field other = end == FIELD_SRC_DEVICE ? FIELD_DST_DEVICE : FIELD_SRC_DEVICE;

    return is_copy(member) && !strcmp(device_of(launch, member, end), DEVICE_HOST) &&
           strcmp(device_of(launch, member, other), DEVICE_HOST) != 0;
}

/* Returns the first such copy from `from` on, or launch->end. */
static struct match_member *next_with_host_at(const struct gpu_launch *launch,
                                              struct match_member *from, enum field end)
{
    while (from < launch->end && !has_host_at(launch, from, end))
        from++;
    return from;
}

static void add_to_match(struct gpu_launch *launch, struct match_member *member)
{
    if (!launch->match)
        launch->match = ++launch->join->totals.matches;
    fields_set(&member->event.fields, FIELD_MATCH, launch->match);
}

/* Draws an arrow to the start of `to`. CUPTI's GPU timestamps can put work slightly before its
 * cause, so the arrow may arrive a little later. */
static bool draw_to_start(struct join *join, struct match_member *from, struct match_member *to)
{
    int64_t arrival_ns = MAX(to->event.start_ns, from->event.start_ns);
    return arrival_ns <= to->event.end_ns && join_draw(join, from, to, arrival_ns);
}

/* Draws an arrow from the call to each piece of GPU work, except the upload halves of a staged
 * copy. */
static void connect_call(struct gpu_launch *launch)
{
    struct match_member *call = launch->call;

    call->arrows.out_is_launch = true;
    for (struct match_member *work = launch->first; work < launch->end; work++) {
        struct event *event = &work->event;

        if (!event_is_on_gpu(event) ||
            (launch->staged && has_host_at(launch, work, FIELD_SRC_DEVICE)) ||
            !draw_to_start(launch->join, call, work))
            continue;
        work->arrows.in_is_launch = true;
        if (!is_copy(work))
            continue;
        add_to_match(launch, call);
        add_to_match(launch, work);
        fields_set(&event->fields, FIELD_WAIT_NS, work->arrows.in_ns - call->event.start_ns);
        fields_set(&event->fields, FIELD_TRANSFER_NS, event->end_ns - event->start_ns);
    }
}

static int report_copy(const struct gpu_launch *launch, struct device_transfer transfer,
                       struct error *err)
{
    return launch->join->observer->on_device_transfer(launch->join->observer->context, &transfer,
                                                      err);
}

/* Joins the halves of a staged copy: `down` to the host and `up` to the other GPU. The driver may
 * split a large copy into chunks, which go up in the order in which they came down. */
static int connect_staged(struct gpu_launch *launch, struct match_member *down,
                          struct match_member *up, struct error *err)
{
    struct device_transfer transfer =
        match_device_transfer(launch->join->trace, &down->event, "staged");

    transfer.dst = (uint32_t)fields_get(&up->event.fields, FIELD_DST_DEVICE, 0);
    transfer.bytes = 0;
    for (; up < launch->end; up = next_with_host_at(launch, up + 1, FIELD_SRC_DEVICE)) {
        transfer.bytes += event_bytes(&up->event);
        transfer.end_ns = MAX(transfer.end_ns, up->event.end_ns);
        add_to_match(launch, up);
        if (down == launch->end)
            continue;
        add_to_match(launch, down);
        draw_to_start(launch->join, down, up);
        down = next_with_host_at(launch, down + 1, FIELD_DST_DEVICE);
    }
    return report_copy(launch, transfer, err);
}

/* Joins a peer-to-peer copy. The destination GPU runs nothing, so a slice is derived for its
 * side. */
static int connect_peer(struct gpu_launch *launch, struct match_member *copy, struct error *err)
{
    const uint64_t kept =
        FIELD_BIT(FIELD_BYTES) | FIELD_BIT(FIELD_SRC_DEVICE) | FIELD_BIT(FIELD_DST_DEVICE);
    struct device_transfer transfer =
        match_device_transfer(launch->join->trace, &copy->event, "peer");
    struct path track = path_format("%s incoming", device_of(launch, copy, FIELD_DST_DEVICE));
    struct match_member arrival;

    if (!join_derive(launch->join, copy, transfer.rank, track.text, "peer copy", kept, &arrival))
        return error_no_memory(err);
    add_to_match(launch, copy);
    add_to_match(launch, &arrival);
    draw_to_start(launch->join, copy, &arrival);
    int rc = join_emit(launch->join, &arrival, err);

    return rc < 0 ? rc : report_copy(launch, transfer, err);
}

static int connect_copy(struct gpu_launch *launch, struct match_member *copy, struct error *err)
{
    struct fields *fields = &copy->event.fields;

    /* ROCm records the size only on the call. */
    if (!fields_has(fields, FIELD_BYTES) && launch->call &&
        fields_has(&launch->call->event.fields, FIELD_BYTES))
        fields_set(fields, FIELD_BYTES, event_bytes(&launch->call->event));
    if (!fields_has(fields, FIELD_BYTES))
        return 0;
    if (has_host_at(launch, copy, FIELD_SRC_DEVICE) ||
        has_host_at(launch, copy, FIELD_DST_DEVICE)) {
        struct device_transfer transfer =
            match_device_transfer(launch->join->trace, &copy->event, "unknown");

        transfer.path = (uint32_t)fields_get(fields, FIELD_HOST_MEMORY, transfer.path);
        return launch->staged ? 0 : report_copy(launch, transfer, err);
    }
    if (fields_get(fields, FIELD_SRC_DEVICE, 0) != fields_get(fields, FIELD_DST_DEVICE, 0))
        return connect_peer(launch, copy, err);
    return 0;
}

/* Draws arrows from a kernel to the page faults that stalled it. Members are sorted by start, so
 * those follow the kernel. */
static void connect_stalls(struct gpu_launch *launch, struct match_member *kernel)
{
    for (struct match_member *stall = kernel + 1;
         stall < launch->end && stall->event.start_ns < kernel->event.end_ns; stall++) {
        if (fields_has(&stall->event.fields, FIELD_STALLED) && !stall->arrows.in &&
            fields_get(&stall->event.fields, FIELD_DEVICE, 0) ==
                fields_get(&kernel->event.fields, FIELD_DEVICE, 0))
            draw_to_start(launch->join, kernel, stall);
    }
}

int join_launch(struct join *join, struct error *err)
{
    struct gpu_launch launch = {.join = join, .first = join->members.items};
    int rc = 0;

    /* Take the earliest call: a runtime call begins before the driver call that it makes. */
    join_sort_by_start(join);
    launch.end = launch.first + join->members.count;
    for (struct match_member *member = launch.end; member-- > launch.first;)
        launch.call = event_is_cuda_call(&member->event) ? member : launch.call;

    /* A download followed by an upload to another GPU is a staged copy, except in a CUDA graph,
     * whose copies share an id without being related. */
    struct match_member *down = next_with_host_at(&launch, launch.first, FIELD_DST_DEVICE);
    struct match_member *up = next_with_host_at(&launch, launch.first, FIELD_SRC_DEVICE);
    launch.staged = down < up && up < launch.end && !fields_has(&down->event.fields, FIELD_GRAPH) &&
                    strcmp(device_of(&launch, down, FIELD_SRC_DEVICE),
                           device_of(&launch, up, FIELD_DST_DEVICE)) != 0;

    if (launch.call)
        connect_call(&launch);
    if (launch.staged)
        rc = connect_staged(&launch, down, up, err);
    for (struct match_member *member = launch.first; member < launch.end && rc == 0; member++) {
        if (is_copy(member))
            rc = connect_copy(&launch, member, err);
        else if (member->event.category == CATEGORY_KERNEL)
            connect_stalls(&launch, member);
    }
    return rc;
}
