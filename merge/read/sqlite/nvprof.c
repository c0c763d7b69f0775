/* The database that `nvprof -o` writes. It holds one process, and its times are Unix times. */
#include <stdlib.h>

#include "merge/read/sqlite/database.h"

#define TABLE(kind) "CUPTI_ACTIVITY_KIND_" kind

/* Bits of a marker's flags. */
enum {
    MARKER_START = 1 << 1,
    MARKER_END = 1 << 2,
};

/* nvprof stores a call as its CUPTI callback id. The build takes the names from CUPTI's headers, if
 * it finds those. */
static const char *const runtime_calls[] = {
    NULL,
#include "runtime_calls.inc"
};

static const char *const driver_calls[] = {
    NULL,
#include "driver_calls.inc"
};

static bool detect(const struct database *database)
{
    return database_has(database, "StringTable");
}

static uint32_t thread_of(struct import *import, uint32_t tid)
{
    return import_thread(import, import->source->first_process, 0,
                         import_namef(import, "thread %u", tid));
}

static void take_gpu_work(struct db_rows *rows, struct event *event)
{
    int64_t runtime_call = rows_int(rows, "runtimeCorrelationId", 0);

    cupti_rows_describe(rows, event, 1);
    if (runtime_call)
        fields_set(&event->fields, FIELD_CORRELATION, runtime_call);
    event->track = thread_of(rows->database->import, 0);
}

static void take_call(struct db_rows *rows, struct event *event)
{
    struct import *import = rows->database->import;
    bool is_runtime = event->category == CATEGORY_CUDA_RUNTIME;
    uint64_t id = (uint64_t)rows_int(rows, "cbid", 0);
    const char *const *names = is_runtime ? runtime_calls : driver_calls;
    size_t count = is_runtime ? ARRAY_LEN(runtime_calls) : ARRAY_LEN(driver_calls);
    uint32_t name = id < count && names[id] ? import_name(import, names[id]) : 0;

    if (!name)
        name = import_namef(import, "%s call %llu", is_runtime ? "runtime" : "driver",
                            (unsigned long long)id);
    cupti_rows_describe_call(rows, event, name);
    event->track = thread_of(import, (uint32_t)rows_int(rows, "threadId", 0));
    import_main_process(import)->pid = rows_int(rows, "processId", 0);
}

/* An objectId is a 32-bit pid followed by a 32-bit tid. */
static uint32_t object_thread(struct db_rows *rows)
{
    return thread_of(rows->database->import, rows_blob_word(rows, "objectId", 4));
}

static void take_overhead(struct db_rows *rows, struct event *event)
{
    static const char *const kinds[] = {"Driver Compiler", "Buffer Flush", "Instrumentation",
                                        "Resource"};
    uint64_t kind = (uint64_t)rows_int(rows, "overheadKind", 0) >> 16;

    event->name = import_name(rows->database->import,
                              kind < ARRAY_LEN(kinds) ? kinds[kind] : "Unknown Overhead");
    event->track = object_thread(rows);
}

static void take_migration(struct db_rows *rows, struct event *event)
{
    struct import *import = rows->database->import;

    event->name = event->category - CATEGORY_COUNT;
    event->track = import_thread(import, import->source->first_process, 0, event->name);
}

/* Reads NVTX. A range is a start marker and an end marker with the same id. */
static void read_markers(struct database *database)
{
    struct import *import = database->import;
    struct map open = {0};
    struct event event;
    struct db_rows rows;

    ROWS_EACH (&rows, database, TABLE("MARKER"), "") {
        uint64_t id = (uint64_t)rows_int(&rows, "id", 0),
                 flags = (uint64_t)rows_int(&rows, "flags", 0);
        struct event *begun = flags & MARKER_END ? map_pointer(&open, id) : NULL;

        if (!rows_start_event(&rows, &event, CATEGORY_USER_ANNOTATION))
            continue;
        event.name = rows_name(&rows, "name");
        event.track = object_thread(&rows);
        if (begun) {
            begun->end_ns = event.start_ns;
            import_event(import, begun, NULL, rows.number);
            free(begun);
            map_delete(&open, id);
        } else if (flags & MARKER_START && (begun = map_find_or_add(&open, id, sizeof(*begun)))) {
            event.shape = SHAPE_SLICE;
            *begun = event;
        } else {
            rows_import(&rows, &event, NULL);
        }
    }
    MAP_EACH (slot, &open) {
        struct event *begun = slot->pointer;

        begun->end_ns = MAX(begun->start_ns, import_last_ns(import));
        fields_set(&begun->fields, FIELD_UNFINISHED, 1);
        import_event(import, begun, NULL, 0);
    }
    map_free_with_values(&open);
}

static void read_profile(struct database *database)
{
    const struct {
        const char *name;
        uint32_t category;
        void (*take)(struct db_rows *rows, struct event *event);
    } tables[] = {
        {TABLE("CONCURRENT_KERNEL"), CATEGORY_KERNEL, take_gpu_work},
        {TABLE("KERNEL"), CATEGORY_KERNEL, take_gpu_work},
        {TABLE("CDP_KERNEL"), CATEGORY_KERNEL, take_gpu_work},
        {TABLE("MEMCPY"), CATEGORY_GPU_MEMCPY, take_gpu_work},
        {TABLE("MEMCPY2"), CATEGORY_GPU_MEMCPY, take_gpu_work},
        {TABLE("MEMSET"), CATEGORY_GPU_MEMSET, take_gpu_work},
        {TABLE("SYNCHRONIZATION"), CATEGORY_CUDA_SYNC, take_gpu_work},
        {TABLE("RUNTIME"), CATEGORY_CUDA_RUNTIME, take_call},
        {TABLE("DRIVER"), CATEGORY_CUDA_DRIVER, take_call},
        {TABLE("OVERHEAD"), CATEGORY_OVERHEAD, take_overhead},
        {TABLE("UNIFIED_MEMORY_COUNTER"), import_category(database->import, "unified_memory"),
         take_migration},
    };
    struct event event;
    struct db_rows rows;

    database_use_strings(database, "StringTable", "SELECT value FROM StringTable WHERE _id_ = ?");
    database_describe_gpus(database, TABLE("DEVICE"));
    for (size_t i = 0; i < ARRAY_LEN(tables); i++) {
        ROWS_EACH (&rows, database, tables[i].name, "") {
            if (!rows_start_event(&rows, &event, tables[i].category))
                continue;
            tables[i].take(&rows, &event);
            rows_import(&rows, &event, NULL);
        }
    }
    read_markers(database);
}

const struct trace_format nvprof_format = {
    .name = "nvprof",
    .extension = ".nvvp",
    .detect_database = detect,
    .read_database = read_profile,
};
