/* Reads the rows of GPU work and of CUDA calls. Nsight Systems and nvprof both derive them from
 * CUPTI's activity records, so their columns are much the same. */
#include "base/text.h"
#include "merge/read/common/demangle.h"
#include "merge/read/sqlite/database.h"

/* In Nsight Systems, the values of copyKind from this one on are unified memory migrations. */
#define FIRST_MIGRATION 11

#define ROW_OR_UNKNOWN(names, number) \
    ((uint64_t)(number) < ARRAY_LEN(names) && (names)[number] ? (names)[number] : "Unknown")

static const char *const memories[] = {
    "Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static",
};

static const char *memory_in(struct db_rows *rows, const char *column, int64_t pageable)
{
    int64_t kind = CLAMP(rows_int(rows, column, -1), -1, INT32_MAX) - pageable;
    return ROW_OR_UNKNOWN(memories, kind);
}

static void set_triple(struct db_rows *rows, const char *const columns[3], struct event *event,
                       enum field field)
{
    if (rows_has_column(rows, columns[0]))
        fields_set(&event->fields, field,
                   field_triple((uint32_t)rows_int(rows, columns[0], 1),
                                (uint32_t)rows_int(rows, columns[1], 1),
                                (uint32_t)rows_int(rows, columns[2], 1)));
}

static void describe_kernel(struct db_rows *rows, struct event *event)
{
    static const char *const names[] = {"demangledName", "name", "shortName", "mangledName"};
    struct database *database = rows->database;

    for (size_t i = 0; i < ARRAY_LEN(names) && !event->name; i++)
        event->name = rows_name(rows, names[i]);
    event->name = event->name ? demangle_name(&database->import->trace->names, &database->demangled,
                                              event->name)
                              : import_name(database->import, "unknown kernel");
    set_triple(rows, (const char *const[]){"gridX", "gridY", "gridZ"}, event, FIELD_GRID);
    set_triple(rows, (const char *const[]){"blockX", "blockY", "blockZ"}, event, FIELD_BLOCK);
    rows_set_field(rows, "registersPerThread", event, FIELD_REGISTERS);
}

static void describe_copy(struct db_rows *rows, struct event *event, int64_t pageable)
{
    static const char *const directions[] = {
        NULL,   "HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD",
        "DtoA", "DtoD", "HtoH", "PtoP", "HtoD", "DtoH", "DtoD",
    };
    struct import *import = rows->database->import;
    int64_t kind = rows_int(rows, "copyKind", 0);
    const char *direction = ROW_OR_UNKNOWN(directions, kind);
    int64_t from = rows_int(rows, "srcDeviceId", -1), to = rows_int(rows, "dstDeviceId", -1);
    const char *src = memory_in(rows, "srcKind", pageable),
               *dst = memory_in(rows, "dstKind", pageable);

    event->name = import_namef(import, "Memcpy %s (%s -> %s)", direction, src, dst);
    bool has_host = strchr(direction, 'H');

    if (from >= 0 && to >= 0 && !has_host)
        import_describe_peer_copy(import, event, from, to);
    else if (kind >= FIRST_MIGRATION && has_host)
        import_describe_copy(import, event, *direction == 'H' ? "HtoD managed" : "DtoH managed");
    else
        import_describe_copy(import, event, trace_name(import->trace, event->name));
}

void cupti_rows_describe(struct db_rows *rows, struct event *event, int64_t pageable)
{
    static const char *const waits[] = {NULL, "Event Sync", "Stream Wait Event", "Stream Sync",
                                        "Context Sync"};
    struct import *import = rows->database->import;

    rows_set_field(rows, "deviceId", event, FIELD_DEVICE);
    rows_set_field(rows, "contextId", event, FIELD_CONTEXT);
    rows_set_field(rows, "streamId", event, FIELD_STREAM);
    rows_set_field(rows, "correlationId", event, FIELD_CORRELATION);
    rows_set_field(rows, "bytes", event, FIELD_BYTES);
    rows_set_field(rows, "graphId", event, FIELD_GRAPH);
    rows_set_field(rows, "graphNodeId", event, FIELD_GRAPH_NODE);
    if (event->category == CATEGORY_KERNEL) {
        describe_kernel(rows, event);
    } else if (event->category == CATEGORY_GPU_MEMCPY) {
        describe_copy(rows, event, pageable);
    } else if (event->category == CATEGORY_GPU_MEMSET) {
        event->name = import_namef(
            import, "Memset (%s)",
            rows_has_column(rows, "memKind") ? memory_in(rows, "memKind", pageable) : "Device");
    } else {
        int64_t type = rows_int(rows, "syncType", rows_int(rows, "type", 0));
        event->name = import_name(import, ROW_OR_UNKNOWN(waits, type));
    }
}

void cupti_rows_describe_call(struct db_rows *rows, struct event *event, uint32_t name)
{
    struct import *import = rows->database->import;
    /* No kernel has the name of a call, so the cache of demangled names serves for these too. */
    struct map_slot *slot = map_insert(&rows->database->demangled, name);
    int64_t result = rows_int(rows, "returnValue", 0);
    char plain[128];

    if (slot && !slot->number) {
        text_copy(plain, sizeof(plain), trace_name(import->trace, name));
        text_remove_versions(plain);
        slot->number = strlen(trace_name(import->trace, name)) < sizeof(plain)
                           ? import_name(import, plain)
                           : name;
    }
    event->name = slot ? (uint32_t)slot->number : name;
    rows_set_field(rows, "correlationId", event, FIELD_CORRELATION);
    if (result)
        fields_set(&event->fields, FIELD_ERROR, result);
}
