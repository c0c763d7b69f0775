/* Writes a store of any size by playing one rank's recorded steps again and again on every rank.
 *
 * Each step is stretched anew, and each rank moves every instant a little, all from one seed. The
 * trace's NCCL kernels become collectives of all ranks. A further thread makes MPI calls, so that a
 * tenth of the events communicate, and one rank is late for those. Each host's clock has its own
 * offset and drift, and pings the collector's. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/cli/options.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/model/nccl_events.h"
#include "bench/make_store_pattern.h"
#include "merge/step.h"
#include "store/batch.h"
#include "store/columns.h"

#define MIN_STEPS 8
#define SEGMENT_BYTES (64 << 20)
#define BATCH_NS (250 * NS_PER_MS)
#define PING_EVERY_NS (10 * NS_PER_MS)
#define PINGS_PER_BATCH 32
#define START_NS (1000 * NS_PER_S)
#define UNIX_OFFSET_NS (INT64_C(1700000000) * NS_PER_S)
#define REFERENCE_CLOCK 1
#define MPI_THREAD 99
#define WORLD GROUP_WORLD_MASK
#define NCCL_GROUP INT64_C(0x4e43434c00000000)

/* A round of MPI calls: all-reduces on the host and in the world, and a message each way. */
#define ROUND_CALLS 4

struct settings {
    int64_t events, ranks, ranks_per_host, step_events, seed;
    bool no_steps;
};

/* One of the job's steps, on the true clock. */
struct played_step {
    const struct pattern_step *pattern;
    int64_t number, first_round, rounds, first_collective;
    ARRAY(int64_t) instants;
};

struct maker {
    struct settings settings;
    struct pattern pattern;
    struct segment_writer *segments;
    struct columns_writer *columns;
    struct batch_source *sources; /* by host */
    struct buffer events, packed;
    uint64_t random;
    int64_t written;

    /* Of the batch that is being filled. */
    int64_t host, from_ns, until_ns;
    Ct__Process *processes;
    ARRAY(int64_t) instants; /* of a step, on one rank */
};

/* From 0 to 1, by SplitMix64. */
static double draw(struct maker *maker)
{
    uint64_t bits = maker->random += UINT64_C(0x9e3779b97f4a7c15);

    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return (double)((bits ^ bits >> 31) >> 11) * 0x1p-53;
}

static int64_t draw_part(struct maker *maker, int64_t ns, double least, double most)
{
    return (int64_t)((double)ns * (least + (most - least) * draw(maker)));
}

static int64_t host_time(int64_t host, int64_t true_ns)
{
    return true_ns + (host + 1) * 7 * NS_PER_S + (true_ns - START_NS) * (host % 41 - 20) / 1000000;
}

static int64_t host_count(const struct settings *settings)
{
    return (settings->ranks + settings->ranks_per_host - 1) / settings->ranks_per_host;
}

static int64_t ranks_on(const struct settings *settings, int64_t host)
{
    return MIN(settings->ranks_per_host, settings->ranks - host * settings->ranks_per_host);
}

static int append(struct maker *maker, Ct__Batch *batch, int64_t true_ns, int64_t raw_ns,
                  struct error *err)
{
    batch->raw_ns = raw_ns;
    batch->unix_ns = true_ns + UNIX_OFFSET_NS;
    return message_pack(batch, &maker->packed)
               ? segment_writer_append(maker->segments, &maker->packed, NULL, err)
               : error_no_memory(err);
}

static void open_batch(struct maker *maker, int64_t host)
{
    maker->host = host;
    for (int64_t i = 0; i < ranks_on(&maker->settings, host); i++) {
        Ct__Process *process = &maker->processes[i];

        ct__process__init(process);
        process->rank = (int32_t)(host * maker->settings.ranks_per_host + i);
        process->id = hash_pair((uint64_t)process->rank, 1);
        process->pid = 1000 * (uint32_t)(i + 1);
        process->size = (uint32_t)maker->settings.ranks;
        process->program = "python";
        process->started_ns = host_time(host, START_NS);
    }
}

/* Spreads them over the time of the batch. */
static void fill_pings(struct maker *maker, Ct__Pings *pings, int64_t stamps[4][PINGS_PER_BATCH])
{
    int64_t span_ns = maker->until_ns - maker->from_ns, before[4] = {0};
    int64_t count = CLAMP(span_ns / PING_EVERY_NS, 4, PINGS_PER_BATCH);

    for (int64_t i = 0; i < count; i++) {
        int64_t at_ns = maker->from_ns + span_ns * i / count;
        int64_t times[4] = {host_time(maker->host, at_ns - draw_part(maker, NS_PER_US, 1, 4)),
                            at_ns, at_ns + NS_PER_US,
                            host_time(maker->host, at_ns + draw_part(maker, NS_PER_US, 2, 5))};

        for (int stamp = 0; stamp < 4; stamp++) {
            stamps[stamp][i] = times[stamp] - before[stamp];
            before[stamp] = times[stamp];
        }
    }
    pings->reference = REFERENCE_CLOCK;
    pings->sent_ns = stamps[0];
    pings->received_ns = stamps[1];
    pings->answered_ns = stamps[2];
    pings->returned_ns = stamps[3];
    pings->n_sent_ns = pings->n_received_ns = pings->n_answered_ns = pings->n_returned_ns =
        (size_t)count;
}

static int write_batch(struct maker *maker, bool with_pings, bool is_last, struct error *err)
{
    Ct__Batch batch =
        batch_next(&maker->sources[maker->host],
                   is_last ? CT__ORIGIN__ORIGIN_IDLE_AGENT : CT__ORIGIN__ORIGIN_AGENT);
    int64_t stamps[4][PINGS_PER_BATCH], raw_ns = host_time(maker->host, maker->until_ns);
    Ct__Pings pings = CT__PINGS__INIT, *all_pings = &pings;
    ARRAY(Ct__Process *) processes = {0};
    int rc = columns_writer_encode(maker->columns, &maker->events, err);

    for (int64_t i = 0; i < ranks_on(&maker->settings, maker->host) && rc == 0; i++) {
        Ct__Process *process = &maker->processes[i];

        process->events = process->rows;
        process->end = is_last ? CT__END__END_EXIT : CT__END__END_NONE;
        process->has_code = is_last;
        process->ended_ns = is_last ? raw_ns : 0;
        rc = ARRAY_PUSH(processes, process) ? 0 : error_no_memory(err);
    }
    BATCH_BORROW(batch, processes, processes);
    batch.events = (ProtobufCBinaryData){maker->events.size, (uint8_t *)maker->events.data};
    if (with_pings) {
        fill_pings(maker, &pings, stamps);
        batch.pings = &all_pings;
        batch.n_pings = 1;
    }
    if (rc == 0)
        rc = append(maker, &batch, maker->until_ns, raw_ns, err);
    free(processes.items);
    open_batch(maker, maker->host);
    return rc;
}

/* Its times are true ones, its names the pattern's, and its track counts from the main thread. */
static int emit(struct maker *maker, int64_t rank, struct event *event, struct error *err)
{
    uint32_t position = (uint32_t)(rank % maker->settings.ranks_per_host);
    Ct__Process *process = &maker->processes[position];

    event->start_ns = host_time(maker->host, event->start_ns);
    event->end_ns = host_time(maker->host, event->end_ns);
    event->track += process->pid;
    if (!columns_writer_copy(maker->columns, position, 0, event, &maker->pattern.trace.names))
        return error_no_memory(err);
    batch_count_row(process, event->start_ns, event->end_ns);
    process->transfers += event_communicates(event);
    maker->written++;
    return columns_writer_is_full(maker->columns) ? write_batch(maker, false, false, err) : 0;
}

static uint32_t name_of(struct maker *maker, const char *text)
{
    return string_table_add_string(&maker->pattern.trace.names, text);
}

static void set_operation(struct event *event, enum op op, int64_t group, int64_t seq,
                          int64_t bytes)
{
    fields_set(&event->fields, FIELD_OP, op);
    fields_set(&event->fields, FIELD_GROUP, group);
    fields_set(&event->fields, FIELD_SEQ, seq);
    fields_set(&event->fields, FIELD_BYTES, bytes);
}

static bool is_collective_kernel(const struct event *event)
{
    return event->category == CATEGORY_KERNEL && op_family(event_op(event)) == FAMILY_COLLECTIVE;
}

/* What NCCL's plugin records beside the kernel. */
static int emit_enqueueing(struct maker *maker, int64_t rank, const struct event *kernel,
                           int64_t seq, struct error *err)
{
    struct event event = {.start_ns = kernel->start_ns, .end_ns = kernel->start_ns};

    event.track = MPI_THREAD + 1;
    event.category = CATEGORY_NCCL;
    event.name = name_of(maker, op_name(event_op(kernel)));
    set_operation(&event, event_op(kernel), NCCL_GROUP, seq, event_bytes(kernel));
    fields_set(&event.fields, FIELD_GROUP_SIZE, maker->settings.ranks);
    fields_set(&event.fields, FIELD_GROUP_RANK, rank);
    fields_set(&event.fields, FIELD_ENQUEUED, 1);
    fields_set(&event.fields, FIELD_FUNCTION, event.name);
    fields_set(&event.fields, FIELD_OPERATION,
               fields_get(&kernel->fields, FIELD_CORRELATION, 0) << OPERATION_PLACE_BITS);
    return emit(maker, rank, &event, err);
}

static int emit_slices(struct maker *maker, int64_t rank, const struct played_step *step,
                       struct error *err)
{
    const uint64_t of_operation = FIELD_BIT(FIELD_OP) | FIELD_BIT(FIELD_GROUP) |
                                  FIELD_BIT(FIELD_GROUP_SIZE) | FIELD_BIT(FIELD_SEQ) |
                                  FIELD_BIT(FIELD_GROUP_RANK);
    const struct pattern *pattern = &maker->pattern;
    int64_t lap = step->number / (int64_t)pattern->steps.count, seq = step->first_collective;
    size_t count = step->pattern->slices.count;
    int rc = 0;

    for (size_t i = 0; i < count - maker->settings.no_steps && rc == 0; i++) {
        const struct pattern_slice *slice = &step->pattern->slices.items[i];
        struct event event = slice->event;

        event.start_ns = maker->instants.items[slice->start];
        event.end_ns = maker->instants.items[slice->end];
        if (fields_has(&event.fields, FIELD_CORRELATION))
            event.fields.value[FIELD_CORRELATION] +=
                1 + lap * pattern->correlations - pattern->least_correlation;
        if (i + 1 == count) {
            event.name = name_of(maker, "step");
            fields_set(&event.fields, FIELD_STEP, step->number);
        }
        if (is_collective_kernel(&event))
            rc = emit_enqueueing(maker, rank, &event, seq++, err);
        event.fields.present &= ~of_operation;
        if (rc == 0)
            rc = emit(maker, rank, &event, err);
    }
    return rc;
}

/* Partners are those of recursive doubling, and the lower sends first. False if it has none. */
static bool describe_message(struct maker *maker, int64_t rank, int64_t round, bool is_reply,
                             struct event *event)
{
    static const int64_t sizes[] = {256, 4096, 32768, 98304, 131072};
    int64_t distances = 1;

    while (INT64_C(1) << distances < maker->settings.ranks)
        distances++;
    int64_t partner = rank ^ INT64_C(1) << round % distances;
    bool sends = (rank < partner) != is_reply;

    event->name = name_of(maker, sends ? "MPI_Send" : "MPI_Recv");
    set_operation(event, sends ? OP_SEND : OP_RECV, WORLD, round / distances,
                  sizes[round / distances % (int64_t)ARRAY_LEN(sizes)]);
    fields_set(&event->fields, FIELD_SRC, sends ? rank : partner);
    fields_set(&event->fields, FIELD_DST, sends ? partner : rank);
    fields_set(&event->fields, FIELD_TAG, 0);
    return partner < maker->settings.ranks;
}

static void describe_allreduce(struct maker *maker, int64_t round, bool on_host,
                               struct event *event)
{
    uint64_t group = on_host ? hash_pair((uint64_t)maker->host, 4) & ~WORLD : WORLD;

    event->name = name_of(maker, "MPI_Allreduce");
    set_operation(event, OP_ALLREDUCE, (int64_t)group, round,
                  on_host ? INT64_C(65536) << round % 3 : 8);
    fields_set(&event->fields, FIELD_GROUP_SIZE,
               on_host ? ranks_on(&maker->settings, maker->host) : maker->settings.ranks);
}

/* Each call has a slot of the step, in which all begin it before any ends it. */
static int emit_calls(struct maker *maker, int64_t rank, const struct played_step *step,
                      struct error *err)
{
    int64_t first_ns = step->instants.items[0], calls = step->rounds * ROUND_CALLS;
    int64_t slot_ns = (ARRAY_END(step->instants)[-1] - first_ns) / calls;
    double late = rank == maker->settings.ranks / 2 + 1 ? 0.3 : 0;
    int rc = 0;

    for (int64_t call = 0; call < calls && rc == 0; call++) {
        int64_t round = step->first_round + call / ROUND_CALLS, place = call % ROUND_CALLS;
        struct event event = {.track = MPI_THREAD, .category = CATEGORY_MPI};

        event.start_ns = first_ns + call * slot_ns + draw_part(maker, slot_ns, late, late + 0.2);
        event.end_ns = first_ns + call * slot_ns + draw_part(maker, slot_ns, 0.9, 0.95);
        if (place == 0 || place == ROUND_CALLS - 1)
            describe_allreduce(maker, round, place == 0, &event);
        else if (!describe_message(maker, rank, round, place == 2, &event))
            continue;
        rc = emit(maker, rank, &event, err);
    }
    return rc;
}

/* An instant stays after the job's instant before it, so collectives end after all have begun. */
static int emit_step(struct maker *maker, int64_t rank, const struct played_step *step,
                     struct error *err)
{
    const int64_t *instants = step->instants.items;

    if (!ARRAY_RESERVE(maker->instants, step->instants.count))
        return error_no_memory(err);
    for (size_t i = 0; i < step->instants.count; i++)
        maker->instants.items[i] =
            instants[i] - (i ? draw_part(maker, instants[i] - instants[i - 1], 0, 0.1) : 0);
    int rc = emit_slices(maker, rank, step, err);

    return rc < 0 ? rc : emit_calls(maker, rank, step, err);
}

/* Plans the step after `last`. Returns its events on one rank, or 0 when out of memory. */
static int64_t plan_step(struct maker *maker, const struct played_step *last,
                         struct played_step *step)
{
    int64_t number = last->number + 1, collectives = 0;
    const struct pattern_step *pattern =
        &maker->pattern.steps.items[(size_t)number % maker->pattern.steps.count];
    const int64_t *recorded = pattern->instants.items;

    for (size_t i = 0; i < pattern->slices.count; i++)
        collectives += is_collective_kernel(&pattern->slices.items[i].event);
    int64_t events = (int64_t)pattern->slices.count + 2 * collectives;

    *step = (struct played_step){
        .pattern = pattern,
        .number = number,
        .first_round = last->first_round + last->rounds,
        .rounds = MAX(llround((double)(events - 10 * collectives) / (9 * ROUND_CALLS)), 1),
        .first_collective = last->first_collective + (int64_t)pattern->slices.count,
    };
    if (!ARRAY_RESERVE(step->instants, pattern->instants.count))
        return 0;
    for (size_t i = 0; i < pattern->instants.count; i++) {
        maker->until_ns +=
            draw_part(maker, i ? recorded[i] - recorded[i - 1] : NS_PER_US, 0.9, 1.1);
        step->instants.items[step->instants.count++] = maker->until_ns;
    }
    return events + step->rounds * ROUND_CALLS;
}

static int write_hosts(struct maker *maker, const struct played_step *steps, size_t count,
                       bool is_last, struct error *err)
{
    int rc = 0;

    for (int64_t host = 0; host < host_count(&maker->settings) && rc == 0; host++) {
        int64_t first = host * maker->settings.ranks_per_host;

        open_batch(maker, host);
        for (size_t i = 0; i < count; i++) {
            for (int64_t rank = 0; rank < ranks_on(&maker->settings, host) && rc == 0; rank++)
                rc = emit_step(maker, first + rank, &steps[i], err);
        }
        if (rc == 0)
            rc = write_batch(maker, true, is_last, err);
    }
    return rc;
}

static int play(struct maker *maker, struct error *err)
{
    ARRAY(struct played_step) steps = {0};
    struct played_step last = {.number = -1};
    int64_t left = maker->settings.events / maker->settings.ranks;
    int rc = 0;

    maker->from_ns = maker->until_ns = START_NS;
    while (rc == 0 && left > 0) {
        struct played_step step;
        int64_t events = plan_step(maker, &last, &step);

        if (!events || !ARRAY_PUSH(steps, step)) {
            free(step.instants.items);
            rc = error_no_memory(err);
        }
        last = step;
        left -= events;
        if (rc == 0 && left > 0 && maker->until_ns - maker->from_ns < BATCH_NS)
            continue;
        if (rc == 0)
            rc = write_hosts(maker, steps.items, steps.count, left <= 0, err);
        while (steps.count)
            free(steps.items[--steps.count].instants.items);
        maker->from_ns = maker->until_ns;
    }
    free(steps.items);
    return rc;
}

static int start(struct maker *maker, const char *store, struct error *err)
{
    int64_t hosts = host_count(&maker->settings);

    maker->random = (uint64_t)maker->settings.seed;
    maker->columns = columns_writer_create();
    maker->sources = calloc((size_t)hosts, sizeof(*maker->sources));
    maker->processes = calloc((size_t)maker->settings.ranks_per_host, sizeof(*maker->processes));
    if (!maker->columns || !maker->sources || !maker->processes)
        return error_no_memory(err);
    for (int64_t host = 0; host < hosts; host++) {
        struct batch_source *source = &maker->sources[host];

        *source = (struct batch_source){.job = "repeated", .stream = hash_pair((uint64_t)host, 2)};
        source->clock = hash_pair((uint64_t)host, 3);
        snprintf(source->host, sizeof(source->host), "node%lld", (long long)host);
    }
    struct batch_source collector = {"repeated", "head", .stream = 1, .clock = REFERENCE_CLOCK};
    Ct__Batch batch = batch_next(&collector, CT__ORIGIN__ORIGIN_COLLECTOR);
    int rc = mkdir(store, 0700) < 0 ? error_system(err, "cannot create %s", store) : 0;

    if (rc == 0)
        rc = segment_writer_open(store, SEGMENT_BYTES, false, &maker->segments, err);
    return rc < 0 ? rc : append(maker, &batch, START_NS, START_NS, err);
}

static void finish(struct maker *maker)
{
    segment_writer_close(maker->segments);
    columns_writer_destroy(maker->columns);
    pattern_free(&maker->pattern);
    buffer_free(&maker->events);
    buffer_free(&maker->packed);
    free(maker->sources);
    free(maker->processes);
    free(maker->instants.items);
}

#define AT(member) offsetof(struct settings, member)

static const struct option_spec options[] = {
    {"events", 0, OPTION_NUMBER, AT(events), "N", "about so many in all (1000000)"},
    {"ranks", 0, OPTION_NUMBER, AT(ranks), "N", "(8)"},
    {"ranks-per-host", 0, OPTION_NUMBER, AT(ranks_per_host), "N", "(2)"},
    {"step-events", 0, OPTION_NUMBER, AT(step_events), "N",
     "cut each step short after so many (as needed for 8 steps)"},
    {"no-steps", 0, OPTION_FLAG, AT(no_steps), NULL, "leave out the ranges that mark the steps"},
    {"seed", 0, OPTION_NUMBER, AT(seed), "N", "(0)"},
    {0},
};

int main(int argc, char **argv)
{
    static const struct command_spec command = {
        .name = "make_store",
        .usage = "usage: make_store [options] TRACE STORE\n\n"
                 "Repeats the steps of one rank's TRACE, and writes them as a new STORE.\n",
        .options = {options},
    };
    struct maker maker = {.settings = {.events = 1000000, .ranks = 8, .ranks_per_host = 2}};
    struct settings *settings = &maker.settings;
    struct operands operands;
    struct error err;
    int rc = options_parse(&command, argc, argv, settings, &operands);

    if (rc != OPTIONS_PROCEED)
        return rc;
    if (operands.count != 2)
        return options_reject(&command, "name a trace and a store");
    if (!settings->ranks || settings->ranks > JOB_MAX_RANKS || !settings->ranks_per_host ||
        settings->events < settings->ranks)
        return options_reject(&command, "it takes 1 to %d ranks, each with a host and events",
                              JOB_MAX_RANKS);
    int64_t step_events = settings->step_events
                              ? settings->step_events
                              : settings->events / settings->ranks / MIN_STEPS * 9 / 10;

    rc = pattern_read(&maker.pattern, operands.items[0], (size_t)MAX(step_events, 1), &err);
    if (rc == 0)
        rc = start(&maker, operands.items[1], &err);
    if (rc == 0)
        rc = play(&maker, &err);
    finish(&maker);
    if (rc < 0)
        return log_failure(&err);
    printf("{\"events\": %lld}\n", (long long)maker.written);
    return 0;
}
