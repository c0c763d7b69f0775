#include "analysis/memory/memory.h"

#include <stdlib.h>

#include "analysis/memory/allocations.h"
#include "analysis/memory/peak_owners.h"
#include "analysis/memory/time_series.h"
#include "analysis/report/json_writer.h"
#include "analysis/report/long_table.h"
#include "merge/selection.h"

#define CHANGES_PERCENT 4
#define BRIEF_SERIES 8
#define DEFAULT_OWNERS 10

/* One device of one rank, as one kind of source describes it. */
struct memory_device {
    uint32_t rank, name, number;
    enum memory_source source;
    bool wants_series;
    int64_t start_bytes, end_bytes, lowest_bytes, reserved_bytes;
    struct memory_point peak;
    struct memory_series series;
};

struct change_record {
    struct memory_allocation allocation;
    int64_t total_bytes;
};

struct memory {
    const struct analysis_context *context;
    struct memory_request request;
    struct report *report;
    struct slices slices;
    struct sorter *changes;
    struct peak_owners *owners; /* NULL if brief */
    struct map device_by_key;   /* indices into `devices`, plus one */
    ARRAY(struct memory_device) devices;
    ARRAY(struct memory_device *) shown; /* each device's best source */
    bool has_gaps; /* the trace marks a capture window, lost events or the like */
};

static void destroy(void *state)
{
    struct memory *memory = state;

    for (size_t i = 0; i < memory->devices.count; i++)
        free(memory->devices.items[i].series.kept.items);
    slices_free(&memory->slices);
    sorter_destroy(memory->changes);
    peak_owners_destroy(memory->owners);
    map_free(&memory->device_by_key);
    free(memory->devices.items);
    free(memory->shown.items);
    free(memory);
}

static int create(const void *options, const struct analysis_context *context, void **state,
                  struct error *err)
{
    struct memory *memory = calloc(1, sizeof(*memory));

    if (!memory)
        return error_no_memory(err);
    if (!(memory->changes = sorter_create(context->budget, CHANGES_PERCENT)) ||
        (!context->brief &&
         !(memory->owners = peak_owners_create(&context->report->trace, context->budget,
                                               ANALYSIS_PERCENT - CHANGES_PERCENT)))) {
        destroy(memory);
        return error_no_memory(err);
    }
    if (options)
        memory->request = *(const struct memory_request *)options;
    memory->context = context;
    memory->report = context->report;
    memory->slices.trace = &context->report->trace;
    *state = memory;
    return 0;
}

static uint64_t key_of(uint32_t rank, uint32_t name, enum memory_source source)
{
    return (uint64_t)name << 32 | ((uint64_t)rank * MEMORY_SOURCE_COUNT + source);
}

static struct memory_device *device_for(struct memory *memory, const struct event *event,
                                        const struct memory_change *change)
{
    struct trace *trace = &memory->report->trace;
    struct memory_device device = {
        trace_rank_of(trace, event), string_table_add_string(&trace->names, change->device),
        (uint32_t)memory->devices.count, change->source, .reserved_bytes = UNKNOWN};
    struct map_slot *slot =
        map_insert(&memory->device_by_key, key_of(device.rank, device.name, device.source));

    if (slot && !slot->number && ARRAY_PUSH(memory->devices, device))
        slot->number = memory->devices.count;
    return slot && slot->number ? &memory->devices.items[slot->number - 1] : NULL;
}

static int on_event(void *state, const struct event *event, struct error *err)
{
    struct memory *memory = state;
    struct memory_change read;

    memory->has_gaps |= event->category == CATEGORY_TRACER && event->shape == SHAPE_SLICE;
    if (!memory_change_read(&memory->slices, event, &read))
        return memory->owners ? peak_owners_add_event(memory->owners, event, err) : 0;
    struct memory_device *device = device_for(memory, event, &read);

    if (!device)
        return error_no_memory(err);
    struct change_record change = {{event->start_ns, read.bytes, read.address, device->number,
                                    event->track, read.source != MEMORY_CUDA},
                                   read.total_bytes};
    /* Without totals, changes at the same time become one point. Allocations sort before frees
     * there, since a free needs its allocation. */
    uint64_t order = read.total_bytes == UNKNOWN ? read.bytes < 0 : (uint64_t)read.number;

    device->reserved_bytes = MAX(device->reserved_bytes, read.reserved_bytes);
    return sorter_add(memory->changes,
                      (struct sort_key){{device->number, (uint64_t)event->start_ns, order}},
                      &change, sizeof(change), err);
}

static void measure(struct memory_device *device, struct memory_point point)
{
    memory_series_measure(&device->series, point.at_ns);
    if (!point.number || point.bytes > device->peak.bytes)
        device->peak = point;
    device->end_bytes = point.bytes;
    device->lowest_bytes = MIN(device->lowest_bytes, point.bytes);
}

static bool has_totals(const struct memory_device *device)
{
    return device->source <= MEMORY_COUNTER;
}

/* Accounts for memory that was held before the trace began. Without totals, that is whatever was
 * freed without having been allocated. */
static void add_initial_bytes(struct memory_device *device)
{
    if (!has_totals(device)) {
        device->start_bytes = -device->lowest_bytes;
        device->peak.bytes += device->start_bytes;
        device->end_bytes += device->start_bytes;
    }
    if (device->start_bytes > device->peak.bytes)
        device->peak = (struct memory_point){device->series.first_ns, device->start_bytes, -1};
}

/* Handles a finished point in either pass. `device` is NULL before the first. */
static int take_point(struct memory_device *device, struct memory_point point, bool measures,
                      struct error *err)
{
    if (device && measures)
        measure(device, point);
    if (!device || measures || !device->wants_series)
        return 0;
    bool starts_at_peak = !point.number && device->peak.number < 0;

    if ((starts_at_peak && !memory_series_add(&device->series, device->peak)) ||
        !memory_series_add(&device->series, point))
        return error_no_memory(err);
    return 0;
}

/* Goes through the sorted changes. The first pass (`measures`) finds each device's peak and span.
 * The second builds the time series, and passes the allocations up to the peak to the owners. */
static int replay(struct memory *memory, bool measures, struct error *err)
{
    struct sorted_record record;
    struct memory_device *device = NULL;
    struct memory_point point = {0};
    int rc = sorter_rewind(memory->changes, err);

    while (rc >= 0 && (rc = sorter_next(memory->changes, &record, err)) > 0) {
        const struct change_record *change = record.data;
        const struct memory_allocation *allocation = &change->allocation;
        struct memory_device *next = &memory->devices.items[allocation->device];
        bool begins = !device || device->number != next->number;

        if (begins || has_totals(next) || allocation->at_ns != point.at_ns) {
            rc = take_point(device, point, measures, err);
            point.number++;
        }
        if (begins && has_totals(next))
            next->start_bytes = MAX(change->total_bytes - allocation->bytes, 0);
        if (begins)
            point = (struct memory_point){.bytes = next->start_bytes};
        device = next;
        point.at_ns = allocation->at_ns;
        point.bytes = has_totals(device)
                          ? MAX(change->total_bytes, 0)
                          : CLAMP(point.bytes + allocation->bytes, -EVENT_MAX_NS, EVENT_MAX_NS);
        if (rc >= 0 && !measures && memory->owners && device->wants_series && allocation->bytes &&
            point.number <= device->peak.number)
            rc = peak_owners_add_allocation(memory->owners, allocation, err);
    }
    return rc < 0 ? rc : take_point(device, point, measures, err);
}

static int compare_devices(const void *left, const void *right, void *trace)
{
    const struct memory_device *a = *(struct memory_device *const *)left,
                               *b = *(struct memory_device *const *)right;

    return a->rank != b->rank ? COMPARE(a->rank, b->rank)
                              : strverscmp(trace_name(trace, a->name), trace_name(trace, b->name));
}

static bool has_better_source(const struct memory *memory, const struct memory_device *device)
{
    for (enum memory_source source = 0; source < device->source; source++) {
        if (map_find(&memory->device_by_key, key_of(device->rank, device->name, source)))
            return true;
    }
    return false;
}

/* Picks each device's best source, and the devices that get a time series. */
static int choose(struct memory *memory, struct error *err)
{
    for (size_t i = 0; i < memory->devices.count; i++) {
        struct memory_device *device = &memory->devices.items[i];

        if (has_better_source(memory, device))
            continue;
        add_initial_bytes(device);
        device->wants_series = !memory->context->brief;
        if (!ARRAY_PUSH(memory->shown, device))
            return error_no_memory(err);
    }
    if (memory->shown.count)
        qsort_r(memory->shown.items, memory->shown.count, sizeof(struct memory_device *),
                compare_devices, &memory->report->trace);
    for (int round = 0; round < BRIEF_SERIES; round++) {
        struct memory_device *highest = NULL;

        for (size_t i = 0; i < memory->shown.count; i++) {
            struct memory_device *device = memory->shown.items[i];

            if (!device->wants_series && (!highest || device->peak.bytes > highest->peak.bytes))
                highest = device;
        }
        if (highest)
            highest->wants_series = true;
    }
    return 0;
}

static struct buffer *start_row(struct long_table *table, const struct memory_device *device)
{
    struct buffer *out = long_table_row(table);

    json_writer_number(out, "rank", device->rank);
    json_writer_text(out, "device", trace_name(&table->report->trace, device->name));
    return out;
}

static struct long_table begin_table(const struct memory *memory, const char *key)
{
    return long_table_begin(memory->report, &memory->report->result, key);
}

static void add_peaks(const struct memory *memory)
{
    static const char *const sources[MEMORY_SOURCE_COUNT] = {"allocator", "counter",
                                                             "allocator changes", "cuda"};
    struct long_table table = begin_table(memory, "memory");

    for (size_t i = 0; i < memory->shown.count; i++) {
        const struct memory_device *device = memory->shown.items[i];
        struct buffer *out = start_row(&table, device);

        json_writer_number(out, "peak_bytes", device->peak.bytes);
        json_writer_number(out, "peak_at_ns", device->peak.at_ns);
        json_writer_number(out, "end_bytes", device->end_bytes);
        if (memory->context->brief)
            continue;
        json_writer_number(out, "start_bytes", device->start_bytes);
        json_writer_number(out, "reserved_bytes",
                           device->reserved_bytes > 0 ? device->reserved_bytes : UNKNOWN);
        json_writer_text(out, "source", sources[device->source]);
    }
    long_table_end(&table);
}

static void add_series(const struct memory *memory)
{
    struct long_table table = begin_table(memory, "memory_course");

    for (size_t i = 0; i < memory->shown.count; i++) {
        const struct memory_device *device = memory->shown.items[i];

        for (size_t at = 0; at < device->series.kept.count; at++) {
            struct buffer *out = start_row(&table, device);

            json_writer_number(out, "at_ns", device->series.kept.items[at].at_ns);
            json_writer_number(out, "bytes", device->series.kept.items[at].bytes);
        }
    }
    long_table_end(&table);
}

static void add_owner(struct long_table *table, const struct memory_device *device,
                      const struct peak_owner *owner)
{
    if (owner->bytes <= 0)
        return;
    struct buffer *out = start_row(table, device);

    json_writer_text(out, "scope", owner->scope);
    json_writer_text(out, "op", owner->op);
    json_writer_number(out, "allocations", owner->allocations);
    json_writer_number(out, "bytes", owner->bytes);
    json_writer_real(out, "share", (double)owner->bytes / (double)MAX(device->peak.bytes, 1));
}

static int compare_owner_devices(const void *left, const void *right)
{
    return COMPARE(((const struct peak_owner *)left)->device,
                   ((const struct peak_owner *)right)->device);
}

/* Writes a device's largest owners, then one row for the rest, and one for memory from before the
 * trace. */
static void add_owners_of(const struct memory *memory, struct long_table *table,
                          const struct memory_device *device, const struct peak_owner *rows,
                          size_t count)
{
    int64_t room = memory->request.limit ? memory->request.limit : DEFAULT_OWNERS;
    struct peak_owner others = {device->number - 1, "(others)", "", 0, 0};
    struct peak_owner earlier = {0, "(before the trace)", "", UNKNOWN, device->peak.bytes};
    size_t at = device->number
                    ? array_count_up_to(rows, count, sizeof(*rows), &others, compare_owner_devices)
                    : 0;

    for (; at < count && rows[at].device == device->number; at++) {
        earlier.bytes = MAX(earlier.bytes - rows[at].bytes, 0);
        if (room-- > 0) {
            add_owner(table, device, &rows[at]);
        } else {
            others.allocations += rows[at].allocations;
            others.bytes = MIN(others.bytes + rows[at].bytes, EVENT_MAX_NS);
        }
    }
    add_owner(table, device, &others);
    add_owner(table, device, &earlier);
}

static int add_owners(const struct memory *memory, struct error *err)
{
    const struct peak_owner *rows;
    unsigned sources = 0;
    size_t count;
    int rc = peak_owners_run(memory->owners, &rows, &count, err);
    struct long_table table = begin_table(memory, "memory_holders");

    for (size_t i = 0; rc == 0 && i < memory->shown.count; i++) {
        sources |= 1U << memory->shown.items[i]->source;
        if (memory->shown.items[i]->source != MEMORY_COUNTER)
            add_owners_of(memory, &table, memory->shown.items[i], rows, count);
    }
    long_table_end(&table);
    if (!sources)
        report_add_missing(
            memory->report,
            "The trace has no memory events. Record them with gpuagent on a GPU host, "
            "profile_memory=True in PyTorch or Paddle, nsys --cuda-memory-usage=true, or "
            "show_memory=True in TensorFlow 1.");
    if (sources & 1U << MEMORY_COUNTER)
        report_add_missing(memory->report,
                           "Counters do not show what held the memory. Record individual "
                           "allocations, as gpuagent and profile_memory=True do.");
    return rc;
}

/* Warns if totals were summed from changes that may not go back to the start of the process. */
static void report_incomplete_sums(const struct memory *memory)
{
    const struct selection *selection = memory->context->selection;
    bool is_part =
        memory->has_gaps || memory->report->trace.capture || selection->from_ns || selection->steps;
    bool sums_allocator = false, sums_part_of_cuda = false;

    for (size_t i = 0; i < memory->shown.count; i++) {
        const struct memory_device *device = memory->shown.items[i];

        sums_allocator |= device->source == MEMORY_ALLOCATOR_CHANGES;
        sums_part_of_cuda |= device->source == MEMORY_CUDA && (is_part || device->start_bytes);
    }
    if (sums_allocator)
        report_add_missing(
            memory->report,
            "The trace has no totals, so memory that was held from its start to its end is "
            "missing from these figures. Record with a newer PyTorch.");
    if (sums_part_of_cuda)
        report_add_missing(
            memory->report,
            "Only a part of the run was recorded or selected, so GPU memory that was "
            "allocated outside it may be missing from these figures. Use the whole run.");
}

static int finish(void *state, struct error *err)
{
    struct memory *memory = state;
    int rc = replay(memory, true, err);

    if (rc == 0)
        rc = choose(memory, err);
    if (rc == 0)
        rc = replay(memory, false, err);
    if (rc < 0)
        return rc;
    add_peaks(memory);
    add_series(memory);
    report_incomplete_sums(memory);
    return memory->owners ? add_owners(memory, err) : 0;
}

const struct analysis memory_analysis = {.needs_args = true,
                                         .create = create,
                                         .destroy = destroy,
                                         .on_event = on_event,
                                         .finish = finish};
