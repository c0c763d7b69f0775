#include "merge/repair/library_kernels.h"

#include "merge/repair/infer_groups.h"
#include "merge/repair/repair.h"

#define SORTER_PERCENT 5

struct kernel_filter {
    struct trace *trace;
    const struct event_sink *sink;
    struct sorter *by_rank;
    bool has_kernels;
};

static int hold_kernel(void *context, struct event *event, struct error *err)
{
    struct kernel_filter *filter = context;

    if (event->category != CATEGORY_KERNEL || event->shape != SHAPE_SLICE ||
        !trace_comm_kernel(filter->trace, event->name).series)
        return filter->sink->take(filter->sink->context, event, err);
    filter->has_kernels = true;
    return sorter_add_event(filter->by_rank,
                            (struct sort_key){{trace_rank_of(filter->trace, event)}}, event, err);
}

static int begin_rank(struct import *import, uint64_t rank, struct error *err)
{
    static const struct trace_format format = {.name = "kernels"};
    int rc = import_begin(import, &(struct input_file){"", &format}, err);

    if (rc < 0)
        return rc;
    import->source->chosen = true;
    import_main_process(import)->rank = (int64_t)rank;
    return trace_check(import->trace, err);
}

/* Stages a kernel as it is, with its track in the trace, and adds its operation. */
static bool stage_kernel(struct import *import, const struct event *kernel)
{
    struct comm_op operation = comm_op_of_kernel(kernel, spill_buffer_size(import->staged));

    operation.process = (uint32_t)import->source->first_process;
    comm_attrs_from_name(&operation.attrs, import->trace, kernel->name);
    spill_buffer_add_event(import->staged, kernel);
    return ARRAY_PUSH(import->ops, operation);
}

/* Makes each rank a source of the import. */
static int stage_ranks(struct import *import, struct sorter *by_rank, struct error *err)
{
    struct sorted_record record;
    struct event kernel;
    int rc = sorter_rewind(by_rank, err);
    int more = rc < 0 ? rc : sorter_next(by_rank, &record, err);

    while (more > 0 && (rc = begin_rank(import, record.key.part[0], err)) == 0) {
        for (uint64_t rank = record.key.part[0]; more > 0 && record.key.part[0] == rank;
             more = sorter_next(by_rank, &record, err)) {
            event_unpack(&kernel, record.data);
            if (!stage_kernel(import, &kernel))
                return error_no_memory(err);
        }
        if (!comm_ops_stage(import))
            return error_no_memory(err);
    }
    return MIN(rc, more);
}

static int deliver_rank(struct import *import, const struct import_source *source,
                        const struct event_sink *sink, struct error *err)
{
    struct event kernel;
    int rc = repair_load_operations(import, source, err);

    for (size_t i = 0; rc == 0 && i < import->ops.count; i++) {
        int64_t at = import->ops.items[i].event_at;

        if (!spill_buffer_next_event(import->staged, &at, &kernel))
            return spill_buffer_check(import->staged, err);
        repair_describe_operation(&import->ops.items[i], &kernel);
        rc = sink->take(sink->context, &kernel, err);
    }
    return rc;
}

static int pair_and_deliver(const struct kernel_filter *filter, const struct sort_budget *budget,
                            struct error *err)
{
    struct import import;
    int rc = import_start(&import, filter->trace, budget, err);

    import.is_aligned = true;
    if (rc == 0)
        rc = stage_ranks(&import, filter->by_rank, err);
    if (rc == 0)
        rc = infer_groups(&import, NULL, err);
    for (size_t i = 0; rc == 0 && i < import.sources.count; i++)
        rc = deliver_rank(&import, &import.sources.items[i], filter->sink, err);
    import_free(&import);
    return rc;
}

int library_kernels_pair(struct trace *trace, const struct sort_budget *budget,
                         const struct event_source *source, const struct event_sink *sink,
                         struct error *err)
{
    struct kernel_filter filter = {trace, sink, sorter_create(budget, SORTER_PERCENT), false};

    if (!filter.by_rank)
        return error_no_memory(err);
    int rc = source->read(source->context, &(struct event_sink){hold_kernel, &filter}, err);

    if (rc == 0 && filter.has_kernels)
        rc = pair_and_deliver(&filter, budget, err);
    sorter_destroy(filter.by_rank);
    return rc;
}
