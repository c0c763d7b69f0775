/* The SQLite export of Nsight Systems. Each process that uses a GPU or MPI becomes a rank. */
#include "merge/read/sqlite/nsys.h"

#include <ctype.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/model/job_identity.h"
#include "base/text.h"

/* Values of NVTX_EVENTS.eventType. */
enum {
    NVTX_CATEGORY_NAME = 33,
    NVTX_THREAD_NAME = 39,
    NVTX_PUSHED_RANGE = 59,
    NVTX_STARTED_RANGE = 60,
    NVTX_DOMAIN_CREATED = 75,
    NVTX_DOMAIN_DESTROYED = 76,
};

/* Some versions list a runtime call a second time, with eventClass 67. This skips those rows. */
#define ONLY_FIRST_LISTING                                                                \
    "WHERE eventClass IS NOT 67 OR (globalTid, correlationId) NOT IN (SELECT globalTid, " \
    "correlationId FROM CUPTI_ACTIVITY_KIND_RUNTIME WHERE eventClass = 0 AND correlationId > 0)"

static bool detect(const struct database *database)
{
    return database_has(database, "StringIds") || database_has(database, "NVTX_EVENTS") ||
           database_has(database, "CUPTI_ACTIVITY_KIND_KERNEL");
}

static void read_setting(struct nsys *nsys)
{
    static const char *const export_tables[] = {"EXPORT_META_DATA", "META_DATA_EXPORT"};
    struct buffer *description = &nsys->import->description;
    struct db_rows rows;

    ROWS_EACH (&rows, nsys->database, "TARGET_INFO_SESSION_START_TIME", "")
        nsys->import->source->base_ns = rows_int(&rows, "utcEpochNs", 0);
    ROWS_EACH (&rows, nsys->database, "TARGET_INFO_SYSTEM_ENV", "") {
        if (!strcmp(rows_text(&rows, "name"), "Hostname"))
            nsys->host = import_name(nsys->import, rows_text(&rows, "value"));
    }
    ROWS_EACH (&rows, nsys->database, "ThreadNames", "")
        import_map_set(nsys->import, &nsys->thread_names, (uint64_t)rows_int(&rows, "globalTid", 0),
                       rows_name(&rows, "nameId"));
    for (size_t i = 0; i < ARRAY_LEN(export_tables); i++) {
        ROWS_EACH (&rows, nsys->database, export_tables[i], "") {
            if (!strstr(rows_text(&rows, "name"), "_PRODUCT_") &&
                !strstr(rows_text(&rows, "name"), "_SCHEMA_"))
                continue;
            buffer_add_char(description, ',');
            text_add_json(description, rows_text(&rows, "name"));
            buffer_add_char(description, ':');
            text_add_json(description, rows_text(&rows, "value"));
        }
    }
}

static uint64_t domain_key(struct db_rows *rows, int64_t tid)
{
    return hash_pair((uint64_t)tid >> NSYS_THREAD_BITS, (uint64_t)rows_int(rows, "domainId", 0));
}

static uint32_t nvtx_name(struct db_rows *rows)
{
    uint32_t registered = rows_name(rows, "textId");
    const char *text = rows_text(rows, "text");

    return *text ? import_name(rows->database->import, text) : registered;
}

static void read_nvtx_names(struct nsys *nsys)
{
    struct db_rows rows;

    ROWS_EACH (&rows, nsys->database, "NVTX_EVENTS", "") {
        int64_t type = rows_int(&rows, "eventType", 0), tid = rows_int(&rows, "globalTid", 0);
        uint32_t name =
            type == NVTX_THREAD_NAME || type == NVTX_DOMAIN_CREATED ? nvtx_name(&rows) : 0;
        int64_t rank = text_number_after(trace_name(nsys->import->trace, name), "MPI Rank ");

        if (type == NVTX_DOMAIN_CREATED)
            import_map_set(nsys->import, &nsys->domains, domain_key(&rows, tid), name);
        if (type == NVTX_THREAD_NAME)
            import_map_set(nsys->import, &nsys->thread_names, (uint64_t)tid, name);
        if (rank >= 0 && rank < JOB_MAX_RANKS) {
            size_t process = nsys_process(nsys, tid);
            nsys->import->processes.items[process].rank = rank;
        }
    }
}

static void take_nvtx(struct nsys *nsys, struct db_rows *rows, struct event *event)
{
    const struct trace *trace = nsys->import->trace;
    int64_t type = rows_int(rows, "eventType", NVTX_PUSHED_RANGE),
            tid = rows_int(rows, "globalTid", 0);
    const struct map_slot *domain = map_find(&nsys->domains, domain_key(rows, tid));
    struct comm_attrs attrs = COMM_ATTRS_NONE;

    if (type == NVTX_CATEGORY_NAME || type == NVTX_THREAD_NAME || type == NVTX_DOMAIN_CREATED ||
        type == NVTX_DOMAIN_DESTROYED)
        return;
    event->name = nvtx_name(rows);
    event->track = nsys_thread(nsys, tid, NULL);
    rows_set_field(rows, "category", event, FIELD_NVTX_CATEGORY);
    if (type == NVTX_STARTED_RANGE)
        fields_set(&event->fields, FIELD_ASYNC, 1);
    if (event->shape == SHAPE_MARK && (type == NVTX_PUSHED_RANGE || type == NVTX_STARTED_RANGE)) {
        event->shape = SHAPE_SLICE;
        event->end_ns = MAX(event->start_ns, import_last_ns(nsys->import));
        fields_set(&event->fields, FIELD_UNFINISHED, 1);
    }
    if (domain && !strcmp(trace_name(trace, domain->number), "MPI"))
        event->category = CATEGORY_MPI;
    else if (domain)
        fields_set(&event->fields, FIELD_DOMAIN, (int64_t)domain->number);
    /* PyTorch's "nccl:all_reduce" and NCCL's own "ncclAllReduce" surround a launch. */
    const char *name = trace_name(trace, event->name);
    bool has_attrs = event->category == CATEGORY_MPI
                         ? nsys_parse_mpi_range(nsys, event, &attrs)
                         : text_after(name, "nccl") && comm_parse_range(&attrs, name);

    rows_import(rows, event, has_attrs ? &attrs : NULL);
}

static void take_gpu_work(struct nsys *nsys, struct db_rows *rows, struct event *event)
{
    int64_t global_pid = rows_int(rows, "globalPid", 0);
    size_t at = nsys_process(nsys, global_pid);

    event->track = nsys_thread(nsys, global_pid, "GPU");
    cupti_rows_describe(rows, event, 0);
    /* If nothing gives their ranks, processes are ordered by their GPUs. */
    if (event->category != CATEGORY_CUDA_SYNC && !map_find(&nsys->gpu_users, at)) {
        struct import_process *process = &nsys->import->processes.items[at];

        process->order = (fields_get(&event->fields, FIELD_DEVICE, 0) & NSYS_ID_MASK)
                             << NSYS_THREAD_BITS |
                         process->pid;
        import_map_set(nsys->import, &nsys->gpu_users, at, 1);
    }
    rows_import(rows, event, NULL);
}

/* By default, Nsight Systems records a graph's replay as one row and leaves out its kernels. It
 * gets the name that our probe gives such a replay. */
static void take_graph(struct nsys *nsys, struct db_rows *rows, struct event *event)
{
    event->name = import_name(nsys->import, "CUDA graph");
    take_gpu_work(nsys, rows, event);
}

static void take_call(struct nsys *nsys, struct db_rows *rows, struct event *event)
{
    cupti_rows_describe_call(rows, event, rows_name(rows, "nameId"));
    event->track = nsys_thread(nsys, rows_int(rows, "globalTid", 0), NULL);
    if (!text_after(trace_name(nsys->import->trace, event->name), "cuda"))
        event->category = CATEGORY_CUDA_DRIVER;
    rows_import(rows, event, NULL);
}

/* Imports a row of any other table. Slices go on their thread's track. Marks can be many, so they
 * get a track of their own. */
static void take_any(struct nsys *nsys, struct db_rows *rows, struct event *event)
{
    static const char *const names[] = {"nameId", "textId", "name", "text"};
    const char *category = trace_category_name(nsys->import->trace, event->category);
    int64_t tid = rows_int(rows, "globalTid", 0);
    bool on_thread = tid && event->shape == SHAPE_SLICE;
    struct path track = path_format("%s", category);

    for (size_t i = 0; i < ARRAY_LEN(names) && !event->name; i++)
        event->name = rows_name(rows, names[i]);
    event->name = event->name ? event->name : import_name(nsys->import, track.text);
    tid = tid ? tid : rows_int(rows, "globalPid", 0);
    event->track = nsys_thread(nsys, tid, on_thread ? NULL : track.text);
    rows_import(rows, event, NULL);
}

static void read_metrics(struct nsys *nsys)
{
    struct import *import = nsys->import;
    struct map names = {0};
    struct event event;
    struct db_rows rows;

    ROWS_EACH (&rows, nsys->database, "TARGET_INFO_GPU_METRICS", "") {
        int64_t type = rows_int(&rows, "typeId", 0);

        import_map_set(
            import, &names, hash_pair((uint64_t)type, (uint64_t)rows_int(&rows, "metricId", 0)),
            import_namef(import, "GPU %d %s", (int)(type & 0xff), rows_text(&rows, "metricName")));
    }
    ROWS_EACH (&rows, nsys->database, "GPU_METRICS", "") {
        const struct map_slot *name =
            map_find(&names, hash_pair((uint64_t)rows_int(&rows, "typeId", 0),
                                       (uint64_t)rows_int(&rows, "metricId", 0)));

        if (!rows_start_event(&rows, &event, import_category(import, "gpu_metrics")))
            continue;
        event.shape = SHAPE_COUNTER;
        event.name = name ? (uint32_t)name->number : import_name(import, "GPU metric");
        event.track = nsys_thread(nsys, 0, "metrics");
        args_add_int(&import->args, "value", rows_int(&rows, "value", 0));
        import_event(import, &event, NULL, rows.number);
    }
    map_free(&names);
}

static const struct nsys_table {
    const char *name;
    enum category category;
    void (*take)(struct nsys *nsys, struct db_rows *rows, struct event *event);
} tables[] = {
    {"CUPTI_ACTIVITY_KIND_KERNEL", CATEGORY_KERNEL, take_gpu_work},
    {"CUPTI_ACTIVITY_KIND_GRAPH_TRACE", CATEGORY_KERNEL, take_graph},
    {"CUPTI_ACTIVITY_KIND_MEMCPY", CATEGORY_GPU_MEMCPY, take_gpu_work},
    {"CUPTI_ACTIVITY_KIND_MEMSET", CATEGORY_GPU_MEMSET, take_gpu_work},
    {"CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", CATEGORY_CUDA_SYNC, take_gpu_work},
    {"CUPTI_ACTIVITY_KIND_RUNTIME", CATEGORY_CUDA_RUNTIME, take_call},
    {"CUPTI_ACTIVITY_KIND_OVERHEAD", CATEGORY_OVERHEAD, take_any},
    {"PROFILER_OVERHEAD", CATEGORY_OVERHEAD, take_any},
    /* This comes last, since a range without an end is given the latest time seen. */
    {"NVTX_EVENTS", CATEGORY_USER_ANNOTATION, take_nvtx},
};

static bool lists_calls_twice(struct nsys *nsys, const char *table)
{
    struct db_rows rows;

    rows_open(&rows, nsys->database, table, "LIMIT 1");
    bool may = rows_next(&rows) && rows_has_column(&rows, "eventClass") &&
               rows_has_column(&rows, "globalTid") && rows_has_column(&rows, "correlationId");

    rows_close(&rows);
    return may;
}

static void read_table(struct nsys *nsys, const char *table, uint32_t category,
                       void (*take)(struct nsys *, struct db_rows *, struct event *))
{
    struct event event;
    struct db_rows rows;

    ROWS_EACH (&rows, nsys->database, table,
               take == take_call && lists_calls_twice(nsys, table) ? ONLY_FIRST_LISTING : "") {
        if (!rows_has_column(&rows, "start") && !rows_has_column(&rows, "timestamp")) {
            rows_close(&rows);
            return;
        }
        if (rows_start_event(&rows, &event, category))
            take(nsys, &rows, &event);
    }
}

static bool is_other_table(const char *name)
{
    /* DIAGNOSTIC_ tables are skipped because their times are on several clocks. */
    static const char *const prefixes[] = {NSYS_MPI_TABLES, "TARGET_INFO_", "DIAGNOSTIC_",
                                           "GPU_METRICS"};

    for (size_t i = 0; i < ARRAY_LEN(prefixes); i++) {
        if (text_after(name, prefixes[i]))
            return false;
    }
    for (size_t i = 0; i < ARRAY_LEN(tables); i++) {
        if (!strcmp(name, tables[i].name))
            return false;
    }
    return true;
}

/* Imports every other table that has times. Its name in lower case becomes the category. */
static void read_other_tables(struct nsys *nsys)
{
    for (uint32_t id = 1; id <= nsys->database->tables.offsets.count; id++) {
        const char *table = string_table_get(&nsys->database->tables, id);
        char category[128];

        text_copy(category, sizeof(category), table);
        for (char *at = category; *at; at++)
            *at = (char)tolower((unsigned char)*at);
        /* That must not be one of our categories, whose events need particular fields. */
        if (is_other_table(table))
            read_table(nsys, table,
                       CATEGORY_COUNT +
                           import_namef(nsys->import, "%s%s", category,
                                        category_find(category) < 0 ? "" : ARGS_RENAMED),
                       take_any);
    }
}

/* Takes the rank and world size from the launcher's environment variables. Later rows of the table
 * win, because torchrun may run inside srun. */
static void read_environment(struct nsys *nsys, struct import_process *process)
{
    static const char *const variables[][2] = {
        {"SLURM_PROCID=", "SLURM_NTASKS="},
        {"PMI_RANK=", "PMI_SIZE="},
        {"OMPI_COMM_WORLD_RANK=", "OMPI_COMM_WORLD_SIZE="},
        {"RANK=", "WORLD_SIZE="},
    };
    int64_t values[ARRAY_LEN(variables)][2];
    struct db_rows rows;

    memset(values, -1, sizeof(values));
    ROWS_EACH (&rows, nsys->database, "META_DATA_CAPTURE", "") {
        for (size_t i = 0; i < 2 * ARRAY_LEN(variables); i++) {
            const char *value = text_after(rows_text(&rows, "value"), variables[i / 2][i % 2]);

            if (value && (value += *value == '"'))
                values[i / 2][i % 2] = text_take_number(&value);
        }
    }
    for (size_t i = ARRAY_LEN(variables); i-- > 0 && process->rank < 0;) {
        if (values[i][0] >= 0 && values[i][0] < values[i][1] && values[i][1] < JOB_MAX_RANKS) {
            process->rank = values[i][0];
            nsys->import->source->world_size = values[i][1];
        }
    }
}

/* Decides which processes are ranks. The others, such as a launcher or data loaders, become further
 * tracks of the first rank. */
static void find_ranks(struct nsys *nsys)
{
    struct import *import = nsys->import;
    struct import_process *processes = import->processes.items;
    size_t first = import->source->first_process, leader = 0, ranks = 0;

    for (size_t i = first; i < import->processes.count; i++) {
        if (processes[i].rank < 0 && !map_find(&nsys->gpu_users, i))
            continue;
        leader = ranks++ && processes[leader].order <= processes[i].order ? leader : i;
    }
    leader = ranks ? leader : MIN(first + 1, import->processes.count - 1);
    for (size_t i = first; i < import->processes.count; i++) {
        if (processes[i].rank < 0 && !map_find(&nsys->gpu_users, i))
            processes[i].same_as = leader;
        if (ranks > 1)
            processes[i].label = import_namef(import, "process %lld", (long long)processes[i].pid);
    }
    processes[leader].host = nsys->host;
    if (ranks <= 1)
        read_environment(nsys, &processes[leader]);
}

static void read_export(struct database *database)
{
    struct nsys nsys = {.database = database, .import = database->import};

    database->import->source->one_clock = true;
    database_use_strings(database, "StringIds", "SELECT value FROM StringIds WHERE id = ?");
    read_setting(&nsys);
    database_describe_gpus(database, "TARGET_INFO_GPU");
    read_nvtx_names(&nsys);
    nsys_read_mpi(&nsys);
    read_other_tables(&nsys);
    read_metrics(&nsys);
    for (size_t i = 0; i < ARRAY_LEN(tables); i++)
        read_table(&nsys, tables[i].name, tables[i].category, tables[i].take);
    find_ranks(&nsys);
    map_free(&nsys.thread_names);
    map_free(&nsys.domains);
    map_free(&nsys.threads);
    map_free(&nsys.gpu_users);
}

const struct trace_format nsys_format = {
    .name = "Nsight Systems",
    .extension = ".sqlite",
    .detect_database = detect,
    .read_database = read_export,
};
