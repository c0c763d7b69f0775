#include "agent/probe/cuda/unified_memory.h"

#include "agent/probe/cuda/event.h"
#include "agent/probe/cuda/libraries/devices.h"
#include "agent/probe/cuda/libraries/error_text.h"
#include "agent/probe/cuda/libraries/library.h"

#define COUNTER(name) CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_##name
#define MIGRATION_CAUSE(name) CUPTI_ACTIVITY_UNIFIED_MEMORY_MIGRATION_CAUSE_##name
#define ACCESS(name) CUPTI_ACTIVITY_UNIFIED_MEMORY_ACCESS_TYPE_##name

/* The first three are migrations. Faults are optional, since they are far more frequent and slow
 * the job more. */
#define MIGRATION_COUNTERS 3

static const CUpti_ActivityUnifiedMemoryCounterKind counters[] = {
    COUNTER(BYTES_TRANSFER_HTOD), COUNTER(BYTES_TRANSFER_DTOH),  COUNTER(BYTES_TRANSFER_DTOD),
    COUNTER(GPU_PAGE_FAULT),      COUNTER(CPU_PAGE_FAULT_COUNT),
};

static struct label migration_causes[] = {
    [MIGRATION_CAUSE(UNKNOWN)] = LABEL_LASTING("unknown"),
    [MIGRATION_CAUSE(USER)] = LABEL_LASTING("user"),
    [MIGRATION_CAUSE(COHERENCE)] = LABEL_LASTING("coherence"),
    [MIGRATION_CAUSE(PREFETCH)] = LABEL_LASTING("prefetch"),
    [MIGRATION_CAUSE(EVICTION)] = LABEL_LASTING("eviction"),
    [MIGRATION_CAUSE(ACCESS_COUNTERS)] = LABEL_LASTING("access counters"),
};

static struct label accesses[] = {
    [ACCESS(UNKNOWN)] = LABEL_LASTING("unknown"),   [ACCESS(READ)] = LABEL_LASTING("read"),
    [ACCESS(WRITE)] = LABEL_LASTING("write"),       [ACCESS(ATOMIC)] = LABEL_LASTING("atomic"),
    [ACCESS(PREFETCH)] = LABEL_LASTING("prefetch"),
};

/* Relaxed: it guards no data. */
static atomic_bool is_used;

bool unified_memory_is_used(void)
{
    return LOAD_RELAXED(is_used);
}

int unified_memory_enable(bool page_faults, struct error *err)
{
    CUpti_ActivityUnifiedMemoryCounterConfig configs[ARRAY_LEN(counters)];
    uint32_t count = page_faults ? ARRAY_LEN(counters) : MIGRATION_COUNTERS;

    for (size_t i = 0; i < count; i++)
        configs[i] = (CUpti_ActivityUnifiedMemoryCounterConfig){
            .scope = CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_SCOPE_PROCESS_ALL_DEVICES,
            .kind = counters[i],
            .enable = 1,
        };
    int rc = cupti_result_check(cupti.configure_unified_memory(configs, count),
                                "cuptiActivityConfigureUnifiedMemoryCounter", err);
    if (rc == 0)
        rc = cupti_result_check(cupti.enable(CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER),
                                "cuptiActivityEnable", err);
    return rc;
}

static void start_fields(struct fields *fields, enum op op, uint64_t address)
{
    fields_start(fields, FIELD_OP, op);
    fields_set(fields, FIELD_ADDRESS, (int64_t)address);
}

/* CUPTI does not specify the id that it gives the host, so the record's kind decides which end is
 * the host. */
static void translate_migration(const CUpti_ActivityUnifiedMemoryCounter2 *record,
                                struct label *name)
{
    bool from_host = record->counterKind == COUNTER(BYTES_TRANSFER_HTOD);
    bool to_host = record->counterKind == COUNTER(BYTES_TRANSFER_DTOH);
    struct label *src = from_host ? &cuda_host_name : cuda_device_name(record->srcId);
    struct label *dst = to_host ? &cuda_host_name : cuda_device_name(record->dstId);
    struct fields fields;

    start_fields(&fields, OP_MIGRATE, record->address);
    fields_set(&fields, FIELD_BYTES, (int64_t)record->value);
    fields_set(&fields, FIELD_DEVICE, to_host ? record->srcId : record->dstId);
    recorder_set_name(&fields, FIELD_SRC_DEVICE, src);
    recorder_set_name(&fields, FIELD_DST_DEVICE, dst);
    recorder_set_name(&fields, FIELD_OWNER, src);
    recorder_set_name(&fields, FIELD_CAUSE,
                      &migration_causes[ROW_OF(migration_causes, record->flags)]);
    cupti_event_slice(CATEGORY_REMOTE_FETCH, name, record->start, record->end, &fields);
}

static void translate_gpu_fault(const CUpti_ActivityUnifiedMemoryCounter2 *record)
{
    static struct label name = LABEL_LASTING("GPU page fault");
    struct fields fields;

    start_fields(&fields, OP_FAULT, record->address);
    fields_set(&fields, FIELD_DEVICE, record->srcId);
    fields_set(&fields, FIELD_FAULTS, (int64_t)record->value);
    recorder_set_name(&fields, FIELD_CAUSE, &accesses[ROW_OF(accesses, record->flags)]);
    cupti_event_slice(CATEGORY_REMOTE_FETCH, &name, record->start, record->end, &fields);
}

/* This record has no end time, and its value is the faulting instruction's address, not a count. */
static void translate_cpu_fault(const CUpti_ActivityUnifiedMemoryCounter2 *record)
{
    static struct label name = LABEL_LASTING("CPU page fault");
    struct fields fields;

    start_fields(&fields, OP_FAULT, record->address);
    fields_set(&fields, FIELD_FAULTS, 1);
    cupti_event_slice(CATEGORY_REMOTE_FETCH, &name, record->start, record->start, &fields);
}

void unified_memory_translate(const CUpti_ActivityUnifiedMemoryCounter2 *record)
{
    static struct label to_device = LABEL_LASTING("Migrate HtoD");
    static struct label to_host = LABEL_LASTING("Migrate DtoH");
    static struct label to_peer = LABEL_LASTING("Migrate DtoD");

    STORE_RELAXED(is_used, true);
    switch (record->counterKind) {
    case COUNTER(BYTES_TRANSFER_HTOD):
        translate_migration(record, &to_device);
        break;
    case COUNTER(BYTES_TRANSFER_DTOH):
        translate_migration(record, &to_host);
        break;
    case COUNTER(BYTES_TRANSFER_DTOD):
        translate_migration(record, &to_peer);
        break;
    case COUNTER(GPU_PAGE_FAULT):
        translate_gpu_fault(record);
        break;
    case COUNTER(CPU_PAGE_FAULT_COUNT):
        translate_cpu_fault(record);
        break;
    default:
        break;
    }
}
