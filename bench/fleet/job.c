#include "bench/fleet/job.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/hash.h"
#include "base/text.h"
#include "merge/input/input.h"
#include "merge/step.h"

#define MESSAGE_BYTES (4 << 20)
#define MESSAGE_NS (MESSAGE_BYTES * NS_PER_S / FLEET_RAIL_BYTES_PER_S)
#define COLLECTIVE_NS (500 * NS_PER_US)
#define SETUP_NS (20 * NS_PER_US)
#define GAP_NS (5 * NS_PER_US)

/* In thousandths of the recorded step. */
#define JITTER 5
#define LATENESS 200

/* These would tie an event to others that were not taken. */
#define DROPPED_FIELDS (FIELD_BIT(FIELD_ARGS) | FIELD_BIT(FIELD_MATCH))

struct recording {
    struct trace trace;
    ARRAY(struct event) events;
    struct event step;
    bool has_step;
};

static int take(void *context, struct event *event, struct error *err)
{
    struct recording *r = context;

    if (event->shape != SHAPE_SLICE || event->category >= CATEGORY_COUNT ||
        event_op(event) != OP_NONE || trace_is_nccl_kernel(&r->trace, event->name))
        return 0;
    if (step_of(&r->trace, event) == STEP_NONE)
        return ARRAY_PUSH(r->events, *event) ? 0 : error_no_memory(err);
    if (event->category == CATEGORY_USER_ANNOTATION &&
        (!r->has_step || event->start_ns < r->step.start_ns)) {
        r->step = *event;
        r->has_step = true;
    }
    return 0;
}

static int compare_ends(const void *left, const void *right)
{
    return COMPARE(((const struct event *)left)->end_ns, ((const struct event *)right)->end_ns);
}

/* In the order of their ends, in which a probe records them. */
static void keep_one_step(struct recording *r)
{
    size_t kept = 0;

    if (!r->has_step && r->events.count)
        r->step = (struct event){.end_ns = r->trace.duration_ns, .track = r->events.items[0].track};
    for (const struct event *e = r->events.items; e < ARRAY_END(r->events); e++) {
        if (e->start_ns >= r->step.start_ns && e->end_ns <= r->step.end_ns &&
            trace_rank_of(&r->trace, e) == trace_rank_of(&r->trace, &r->step))
            r->events.items[kept++] = *e;
    }
    r->events.count = kept;
    ARRAY_SORT(r->events, compare_ends);
}

static bool choose(struct fleet_job *job, struct recording *r, size_t most)
{
    size_t count = MIN(r->events.count, most);

    for (size_t i = 0; i < count; i++) {
        struct event event = r->events.items[i * r->events.count / count];

        event.start_ns -= r->step.start_ns;
        event.end_ns -= r->step.start_ns;
        event.track = event.track == r->step.track ? 0 : event.track + 1;
        event.fields.present &= ~DROPPED_FIELDS;
        if (!ARRAY_PUSH(job->events, event))
            return false;
    }
    job->compute_ns = r->step.end_ns - r->step.start_ns;
    job->period_ns = job->compute_ns * (1000 + LATENESS) / 1000 + MESSAGE_NS + 3 * COLLECTIVE_NS +
                     3 * SETUP_NS + 8 * GAP_NS;
    job->names = r->trace.names;
    r->trace.names = (struct string_table){0};
    return true;
}

int fleet_job_load(struct fleet_job *job, const char *trace, int64_t most, struct error *err)
{
    struct input_request request = {(char *[]){(char *)trace}, 1, .attempt = UNKNOWN};
    struct sort_budget budget = {64 << 20, path_temporary_directory()};
    struct recording r = {0};
    struct input *input = NULL;
    int rc = input_open(&request, &budget, &r.trace, &input, err);

    if (rc == 0)
        rc = input_read(input, &(struct event_sink){take, &r}, err);
    input_close(input);
    keep_one_step(&r);
    if (rc == 0 && !r.events.count)
        rc = error_set(err, -EINVAL, "%s has no events to repeat; name another trace", trace);
    if (rc == 0 && !choose(job, &r, (size_t)most))
        rc = error_no_memory(err);
    free(r.events.items);
    trace_free(&r.trace);
    return rc;
}

void fleet_job_free(struct fleet_job *job)
{
    string_table_free(&job->names);
    free(job->events.items);
}

int64_t fleet_clock_drift_ppb(int64_t node)
{
    return (int64_t)(hash_pair((uint64_t)node, 1) % 200001) - 100000;
}

/* The nodes were booted up to a day apart. */
int64_t fleet_clock_ns(const struct fleet_job *job, int64_t node, int64_t true_ns)
{
    int64_t ahead_ns = (int64_t)(hash_pair((uint64_t)node, 2) % (86400 * NS_PER_S));
    double gained_ns =
        (double)(true_ns - job->start_ns) * (double)fleet_clock_drift_ppb(node) / 1e9;

    return true_ns + ahead_ns + (int64_t)gained_ns;
}

/* One rank in one step. Its times are true ones, counted from the step's start. */
struct turn {
    const struct fleet_job *job;
    struct batch_builder *draft;
    uint32_t position;
    int64_t rank, node, step;
    int64_t count;
};

static uint64_t noise(int64_t rank, int64_t step, uint64_t what)
{
    return hash_pair((uint64_t)rank << 32 | (uint64_t)step, what);
}

static int64_t compute_ns(const struct fleet_job *job, int64_t rank, int64_t step)
{
    int64_t most_ns = job->compute_ns * (rank == job->late_rank ? LATENESS : JITTER) / 1000;

    return job->compute_ns + (rank == job->late_rank
                                  ? most_ns
                                  : (int64_t)(noise(rank, step, 0) % (uint64_t)(most_ns + 1)));
}

/* When the node's ranks leave their own reduction. */
static int64_t node_ready_ns(const struct turn *t, int64_t node)
{
    const struct fleet_job *job = t->job;
    int64_t first = (node + job->nodes) % job->nodes * job->ranks_per_node, last_ns = 0;

    for (int64_t rank = first; rank < first + job->ranks_per_node; rank++) {
        int64_t own_ns = compute_ns(job, rank, t->step);

        last_ns = MAX(last_ns, own_ns);
    }
    return 3 * SETUP_NS + last_ns + GAP_NS + COLLECTIVE_NS;
}

static uint32_t name_of(const struct turn *t, const char *text)
{
    return string_table_add_string(columns_writer_names(t->draft->columns), text);
}

static void add(struct turn *t, struct event *event)
{
    int64_t start_ns = fleet_job_step_start_ns(t->job, t->step);

    event->start_ns = fleet_clock_ns(t->job, t->node, start_ns + event->start_ns);
    event->end_ns = fleet_clock_ns(t->job, t->node, start_ns + event->end_ns);
    event->track += t->draft->processes.items[t->position]->pid;
    batch_builder_add_event(t->draft, t->position, 0, event);
    t->count++;
}

/* No two repetitions have the same nanoseconds, which would compress as no real trace does. The
 * stretch keeps every order, and so the nesting. */
static void add_computing(struct turn *t)
{
    const struct fleet_job *job = t->job;
    double stretch = (double)compute_ns(job, t->rank, t->step) / (double)MAX(job->compute_ns, 1);

    for (const struct event *e = job->events.items; e < ARRAY_END(job->events); e++) {
        struct event event = *e;
        struct fields *fields = &event.fields;

        event.start_ns = 3 * SETUP_NS + (int64_t)((double)e->start_ns * stretch);
        event.end_ns = 3 * SETUP_NS + (int64_t)((double)e->end_ns * stretch);
        event.name = name_of(t, string_table_get(&job->names, e->name));
        FIELDS_EACH (field, fields)
            if (field_is_stored_as_name(field))
                fields->value[field] =
                    name_of(t, string_table_get(&job->names, (uint64_t)fields->value[field]));
        fields->value[FIELD_CORRELATION] += t->step << 20;
        fields->value[FIELD_DEVICE] = t->rank % job->ranks_per_node;
        add(t, &event);
    }
}

struct group {
    int64_t first, stride, size;
};

static int64_t group_id(const struct fleet_job *job, struct group group, bool is_world)
{
    uint64_t id = hash_pair(hash_string(job->name),
                            (uint64_t)(group.first << 40 | group.stride << 20 | group.size));

    return (int64_t)(is_world ? id | GROUP_WORLD_MASK : id & ~UINT64_C(1));
}

static int64_t world_id(const struct fleet_job *job)
{
    return group_id(job, (struct group){0}, true);
}

static struct event call(const struct turn *t, const char *name, int64_t start_ns, int64_t end_ns,
                         int64_t group)
{
    struct event event = {start_ns, end_ns, .name = name_of(t, name), .category = CATEGORY_MPI};

    fields_set(&event.fields, FIELD_GROUP, group);
    return event;
}

static void add_split(struct turn *t, struct group group, int64_t start_ns)
{
    struct event event = call(t, "MPI_Comm_split", start_ns, start_ns + SETUP_NS, world_id(t->job));
    int *ranks = calloc((size_t)group.size, sizeof(*ranks));
    struct buffer members = {0};

    for (int64_t i = 0; ranks && i < group.size; i++)
        ranks[i] = (int)(group.first + i * group.stride);
    if (ranks)
        text_add_strided_ranges(&members, ranks, (size_t)group.size);
    t->draft->failed |= !ranks || members.failed;
    fields_set(&event.fields, FIELD_NEW_GROUP, group_id(t->job, group, false));
    fields_set(&event.fields, FIELD_MEMBERS, name_of(t, buffer_string(&members)));
    add(t, &event);
    buffer_free(&members);
    free(ranks);
}

static void add_reduction(struct turn *t, int64_t id, int64_t size, int64_t start_ns,
                          int64_t end_ns)
{
    int64_t early_ns = (int64_t)(noise(t->rank, t->step, (uint64_t)id) % (GAP_NS / 2));
    struct event event = call(t, "MPI_Allreduce", start_ns, end_ns - early_ns, id);

    fields_set(&event.fields, FIELD_OP, OP_ALLREDUCE);
    fields_set(&event.fields, FIELD_BYTES, MESSAGE_BYTES);
    fields_set(&event.fields, FIELD_GROUP_SIZE, size);
    fields_set(&event.fields, FIELD_SEQ, t->step);
    add(t, &event);
}

static void describe_message(const struct turn *t, struct event *event, enum op op, int64_t peer)
{
    int64_t ranks = t->job->nodes * t->job->ranks_per_node;

    fields_set(&event->fields, FIELD_OP, op);
    fields_set(&event->fields, op == OP_SEND ? FIELD_SRC : FIELD_DST, t->rank);
    fields_set(&event->fields, op == OP_SEND ? FIELD_DST : FIELD_SRC, (peer + ranks) % ranks);
    fields_set(&event->fields, FIELD_TAG, 0);
    fields_set(&event->fields, FIELD_SEQ, t->step);
    fields_set(&event->fields, FIELD_BYTES, MESSAGE_BYTES);
}

/* As the probe records an MPI_Sendrecv. Returns its end. */
static int64_t add_exchange(struct turn *t, int64_t start_ns)
{
    int64_t next_ns = node_ready_ns(t, t->node + 1) + GAP_NS;
    int64_t previous_ns = node_ready_ns(t, t->node - 1) + GAP_NS;
    int64_t sent_ns = MAX(start_ns, next_ns) + MESSAGE_NS;
    int64_t received_ns = MAX(start_ns, previous_ns) + MESSAGE_NS;
    int64_t end_ns = MAX(sent_ns, received_ns);
    struct event send = call(t, "send", start_ns, sent_ns, world_id(t->job));
    struct event receive = call(t, "MPI_Sendrecv", start_ns, end_ns, world_id(t->job));

    describe_message(t, &send, OP_SEND, t->rank + t->job->ranks_per_node);
    describe_message(t, &receive, OP_RECV, t->rank - t->job->ranks_per_node);
    fields_set(&send.fields, FIELD_ASYNC, 1);
    fields_set(&receive.fields, FIELD_DONE_NS, received_ns - start_ns);
    add(t, &send);
    add(t, &receive);
    return end_ns;
}

/* The late rank's node is the last to reach every rail. Returns the end. */
static int64_t add_communication(struct turn *t, struct group node, struct group rail)
{
    const struct fleet_job *job = t->job;
    int64_t ready_ns = node_ready_ns(t, t->node);
    int64_t rail_end_ns = node_ready_ns(t, job->late_rank / job->ranks_per_node) + 2 * GAP_NS +
                          MESSAGE_NS + COLLECTIVE_NS;
    int64_t end_ns = rail_end_ns + GAP_NS + COLLECTIVE_NS;

    add_reduction(t, group_id(job, node, false), node.size,
                  3 * SETUP_NS + compute_ns(job, t->rank, t->step) + GAP_NS, ready_ns);
    add_reduction(t, group_id(job, rail, false), rail.size,
                  add_exchange(t, ready_ns + GAP_NS) + GAP_NS, rail_end_ns);
    add_reduction(t, world_id(job), node.size * rail.size, rail_end_ns + GAP_NS, end_ns);
    return end_ns;
}

int64_t fleet_job_add_step(const struct fleet_job *job, int64_t rank, int64_t step,
                           struct batch_builder *draft, uint32_t position)
{
    struct turn t = {job, draft, position, rank, rank / job->ranks_per_node, step, 0};
    struct group node = {t.node * job->ranks_per_node, 1, job->ranks_per_node};
    struct group rail = {rank % job->ranks_per_node, job->ranks_per_node, job->nodes};
    char name[32];

    if (step == 0) {
        add_split(&t, node, 0);
        add_split(&t, rail, SETUP_NS);
    }
    add_computing(&t);
    snprintf(name, sizeof(name), "step %lld", (long long)step);
    int64_t end_ns = add_communication(&t, node, rail) + GAP_NS;

    add(&t, &(struct event){2 * SETUP_NS + GAP_NS, end_ns, .name = name_of(&t, name)});
    return t.count;
}
