/* The traces of PyTorch's profiler (Kineto), from 2021 on, with CUDA or ROCm. A file is one rank,
 * unless a tool has joined several ranks' files and given each event a "rank" argument. */
#include "base/file.h"
#include "base/hash.h"
#include "base/model/job_identity.h"
#include "base/text.h"
#include "merge/read/chrome/chrome.h"

/* If the header names a rank, only this many slices are checked for a rank of their own. */
#define PROBED_SLICES 64

/* In arguments, PyTorch cuts a list of over 30 numbers short, with "..." after 29 or 30. */
#define MEMBERS_KEPT 29

#define DIGITS "0123456789"

struct kineto {
    int64_t slices, ranked_slices;
    int64_t pid;
};

/* The categories as PyTorch named them in 2021. Today's are the same as ours. */
static const struct chrome_category categories[] = {
    {"Kernel", CATEGORY_KERNEL},     {"Memcpy", CATEGORY_GPU_MEMCPY},
    {"Memset", CATEGORY_GPU_MEMSET}, {"Runtime", CATEGORY_CUDA_RUNTIME},
    {"Operator", CATEGORY_CPU_OP},   {0},
};

/* PaddlePaddle also has a schemaVersion, but as a string. */
static bool detect_key(const char *key, int value_start)
{
    return (!strcmp(key, "schemaVersion") && value_start != '"') ||
           !strcmp(key, "distributedInfo") || !strcmp(key, "deviceProperties");
}

static bool detect_event(const struct chrome_entry *entry, const char *name)
{
    static const char *const typical[] = {"cpu_op",          "kernel",       "user_annotation",
                                          "python_function", "cuda_runtime", "Operator",
                                          "Kernel",          "Runtime"};

    (void)name;
    for (size_t i = 0; i < ARRAY_LEN(typical); i++) {
        if (json_text_is(entry->cat, typical[i]))
            return true;
    }
    return false;
}

static int64_t rank_or(const struct json_value *value, int64_t otherwise)
{
    int64_t number = json_number_or(value, -1);
    return number >= 0 && number < JOB_MAX_RANKS ? number : otherwise;
}

/* Hashes a list of ranks. Only the numbers count, since PyTorch's versions space them differently,
 * and only those that a kernel's arguments are sure to have. */
static uint64_t hash_members(const char *members)
{
    uint64_t hash = 0;

    for (int i = 0; i < MEMBERS_KEPT && *(members += strcspn(members, DIGITS)); i++)
        hash = hash_pair(hash, (uint64_t)text_take_number(&members));
    return hash;
}

/* Returns an id for a process group that all its ranks agree on, or 0. */
static uint64_t id_of_group(struct chrome *chrome, const struct json_value *name,
                            const struct json_value *description, const struct json_value *ranks,
                            int64_t size)
{
    uint64_t members = hash_members(chrome_text(chrome, ranks));
    int64_t world_size = chrome->import->source->world_size;
    bool is_default = json_text_is(name, "0") || json_text_is(description, "default_pg");

    if (is_default && (!size || !world_size || size == world_size))
        return comm_world(LIBRARY_NCCL);
    if (!*chrome_text(chrome, name) && !members)
        return 0;
    return comm_group(LIBRARY_NCCL, hash_pair(hash_string(chrome_text(chrome, name)), members));
}

static uint32_t name_of_group(struct chrome *chrome, const struct json_value *description)
{
    return json_text_is(description, "undefined") ? 0
                                                  : json_name(&chrome->trace->names, description);
}

/* Adds one of the process groups that the header lists. Some versions leave out the members of a
 * group of all ranks. */
static void take_listed_group(struct chrome *chrome, const struct json_value *group)
{
    struct import *import = chrome->import;
    const struct json_value *name = json_member(group, "pg_name");
    const struct json_value *description = json_member(group, "pg_desc");
    struct listed_group listed = {.name = name_of_group(chrome, description)};
    bool ok = true;

    JSON_EACH (member, json_member(group, "ranks"))
        ok &= rank_or(member, -1) < 0 || ARRAY_PUSH(listed.ranks, (int32_t)rank_or(member, -1));
    int64_t size = json_number_or(json_member(group, "pg_size"), (int64_t)listed.ranks.count);

    listed.is_world = size == import->source->world_size;
    listed.id = id_of_group(chrome, name, description, json_member(group, "ranks"), size);
    ok &= listed_groups_add(import, &listed);
    import->trace->failed |= !ok;
}

static void take_key(struct chrome *chrome, const char *key, const struct json_value *value)
{
    struct import_source *source = chrome->import->source;
    const struct json_value *groups = json_member(value, "pg_config");

    if (!strcmp(key, "host_name")) {
        import_main_process(chrome->import)->host = json_name(&chrome->trace->names, value);
        return;
    }
    /* A rank that is too large is refused later, when the ranks of all files are known. */
    import_main_process(chrome->import)->rank =
        CLAMP(json_number_or(json_member(value, "rank"), -1), -1, INT32_MAX);
    source->world_size = CLAMP(json_number_or(json_member(value, "world_size"), 0), 0, INT32_MAX);
    source->only_world = json_first(groups);
    JSON_EACH (group, groups) {
        int64_t size = json_number_or(json_member(group, "pg_size"), 0);
        source->only_world &= size == source->world_size || size == 1;
        take_listed_group(chrome, group);
    }
}

/* Returns the collective's sequence number, or -1. Versions without "Seq" have it as the second of
 * the "Concrete Inputs", if shapes were recorded. */
static int64_t seq_of(struct chrome *chrome, const struct json_value *args)
{
    const char *second = strchr(chrome_text(chrome, json_member(args, "Concrete Inputs")), ',');

    if (json_member(args, "Seq") || !second)
        return MAX(json_number_or(json_member(args, "Seq"), -1), -1);
    second += 1 + strspn(second + 1, " \t\r\n\"");
    return text_take_number(&second);
}

/* Returns the place of one of the job's ranks in the collective's group, or -1. */
static int64_t place_in_group(struct chrome *chrome, const struct json_value *args, int64_t rank)
{
    const char *members = chrome_text(chrome, json_member(args, "Process Group Ranks"));

    for (int64_t place = 0; *(members += strcspn(members, DIGITS ".")) && *members != '.';
         place++) {
        if (text_take_number(&members) == rank)
            return place;
    }
    return -1;
}

static int64_t own_place_in_group(struct chrome *chrome, const struct json_value *args)
{
    int64_t rank = rank_or(json_member(args, "rank"), import_main_process(chrome->import)->rank);

    return place_in_group(chrome, args, rank);
}

static void take_peer(struct chrome *chrome, const struct json_value *args,
                      struct comm_attrs *attrs)
{
    const char *key = attrs->op == OP_SEND ? "Dst Rank" : "Src Rank";

    attrs->named_peer = (int32_t)rank_or(json_member(args, key), -1);
    attrs->self = (int32_t)own_place_in_group(chrome, args);
    attrs->names_stranger = attrs->named_peer >= 0 && attrs->self >= 0 &&
                            attrs->group_size <= MEMBERS_KEPT &&
                            place_in_group(chrome, args, attrs->named_peer) < 0;
}

/* Returns how many elements of one side of an all-to-all belong to other ranks, or -1. Split sizes
 * count rows and not elements, so only their proportions are used. */
static double elements_of_others(struct chrome *chrome, const struct json_value *args,
                                 const char *splits_key, const char *count_key)
{
    int64_t own_place = own_place_in_group(chrome, args);
    const char *splits = chrome_text(chrome, json_member(args, splits_key));
    double all = 0, others = 0;
    int64_t place = 0;

    if (strstr(splits, "..."))
        return -1;
    if (own_place < 0)
        own_place = rank_or(json_member(args, "Rank"), -1);
    for (; *(splits += strcspn(splits, DIGITS)); place++) {
        double rows = (double)text_take_number(&splits);

        all += rows;
        others += place == own_place ? 0 : rows;
    }
    if (own_place < 0 || own_place >= place || all <= 0)
        return -1;
    return (double)json_number_or(json_member(args, count_key), -1) * others / all;
}

/* Sets moved_bytes to the larger of what the rank sends to others and receives from them. */
static void take_splits(struct chrome *chrome, const struct json_value *args,
                        struct comm_attrs *attrs, int element_bytes)
{
    double sent = elements_of_others(chrome, args, "In split size", "In msg nelems");
    double received = elements_of_others(chrome, args, "Out split size", "Out msg nelems");

    if (MAX(sent, received) >= 0)
        attrs->moved_bytes =
            (int64_t)MIN(MAX(sent, received) * element_bytes + 0.5, (double)attrs->bytes);
}

/* Reads the arguments of an NCCL kernel or of its record_param_comms operator, which are the
 * same. */
static void take_collective(struct chrome *chrome, struct chrome_event *event)
{
    const struct json_value *args = event->entry->args;
    const char *name = chrome_text(chrome, json_member(args, "Collective name"));
    struct comm_attrs attrs = COMM_ATTRS_NONE;

    attrs.is_batch = !strcmp(name, "coalesced");
    attrs.op = comm_op_in(name);
    if (!attrs.op && !attrs.is_batch)
        return;
    int64_t count = MAX(json_number_or(json_member(args, "In msg nelems"), -1),
                        json_number_or(json_member(args, "Out msg nelems"), -1));
    int element_bytes = comm_type_bytes(chrome_text(chrome, json_member(args, "dtype")));

    if (count >= 0 && count < INT64_C(1) << 45 && element_bytes)
        attrs.bytes = count * element_bytes;
    attrs.group_size = (int32_t)rank_or(json_member(args, "Group size"), 0);
    const struct json_value *description = json_member(args, "Process Group Description");

    attrs.group = id_of_group(chrome, json_member(args, "Process Group Name"), description,
                              json_member(args, "Process Group Ranks"), attrs.group_size);
    attrs.group_name = name_of_group(chrome, description);
    if (attrs.op == OP_ALLTOALL && attrs.bytes >= 0)
        take_splits(chrome, args, &attrs, element_bytes);
    if (op_family(attrs.op) == FAMILY_MESSAGE)
        take_peer(chrome, args, &attrs);
    attrs.seq = seq_of(chrome, args);
    event->attrs = attrs;
    event->has_attrs = true;
}

/* Returns the total size of an operator's input tensors, which have one type; or -1. */
static int64_t input_bytes(struct chrome *chrome, const struct json_value *args)
{
    const char *type = chrome_text(chrome, json_member(args, "Input type"));
    int element_bytes = comm_type_bytes(path_format("%.*s", (int)strcspn(type, ","), type).text);
    const char *dims = chrome_text(chrome, json_member(args, "Input Dims"));
    int64_t total = -1;

    for (const char *at = *dims ? dims + 1 : dims; element_bytes && (at = strchr(at, '[')); at++) {
        size_t size = strcspn(at + 1, "[]");
        int64_t bytes = at[1 + size] == ']' ? comm_shape_bytes(at + 1, size, element_bytes) : 0;

        if (bytes < 0 || total >= INT64_C(1) << 50)
            return -1;
        total = MAX(total, 0) + bytes;
    }
    return total;
}

/* Reads a range such as "nccl:all_reduce" or "gloo:all_reduce". NCCL's only surrounds the launch of
 * a kernel. Another backend's is the operation itself, on that backend's thread. */
static void take_backend_range(struct chrome *chrome, struct chrome_event *event)
{
    const char *name = trace_name(chrome->trace, event->event.name);
    struct comm_attrs attrs = COMM_ATTRS_NONE;

    attrs.is_own =
        text_after(name, "gloo:") || text_after(name, "mpi:") || text_after(name, "ucc:");
    if (!attrs.is_own && !text_after(name, "nccl:") && !text_after(name, "rccl:"))
        return;
    bool is_known = comm_parse_range(&attrs, name);

    attrs.bytes = attrs.op == OP_BARRIER ? -1 : input_bytes(chrome, event->entry->args);
    attrs.bytes_are_part = true;
    event->attrs = attrs;
    event->has_attrs = attrs.is_own ? attrs.op != OP_NONE : is_known;
}

static void take_operator(struct chrome *chrome, struct chrome_event *event)
{
    const struct json_value *name = event->entry->name;
    /* A quick test for "BACKEND:", which passes over the many "aten::" operators. */

    if (json_text_is(name, "record_param_comms"))
        take_collective(chrome, event);
    else if (name && name->size > 4 && (name->text[3] == ':' || name->text[4] == ':') &&
             *name->text != 'a')
        take_backend_range(chrome, event);
}

static void take_peer_copy(struct chrome *chrome, struct chrome_event *event)
{
    int64_t from = json_number_or(json_member(event->entry->args, "fromDevice"), -1);
    int64_t to = json_number_or(json_member(event->entry->args, "toDevice"), -1);

    if (from >= 0 && to >= 0)
        import_describe_peer_copy(chrome->import, &event->event, from, to);
}

/* Reads the "rank" argument that tools give each event when they join several ranks' traces. */
static void take_rank(struct chrome *chrome, struct chrome_event *event)
{
    struct kineto *kineto = chrome->state;
    int64_t rank = rank_or(json_member(event->entry->args, "rank"), -1);

    kineto->slices += event->event.shape == SHAPE_SLICE;
    kineto->ranked_slices += event->event.shape == SHAPE_SLICE && rank >= 0;
    if (rank >= 0) {
        event->process = import_process(chrome->import, (uint64_t)rank + 1);
        chrome->import->processes.items[event->process].rank = rank;
    }
}

static bool take_event(struct chrome *chrome, struct chrome_event *event)
{
    struct kineto *kineto = chrome->state;
    int64_t size;

    if (event_is_flow(&event->event))
        return !chrome_is_launch_flow(event);
    if (import_main_process(chrome->import)->rank < 0 || kineto->ranked_slices ||
        kineto->slices < PROBED_SLICES)
        take_rank(chrome, event);
    if (event->event.shape != SHAPE_SLICE)
        return true;
    switch (event->event.category) {
    case CATEGORY_KERNEL:
        if (trace_is_nccl_kernel(chrome->trace, event->event.name))
            take_collective(chrome, event);
        return true;
    case CATEGORY_GPU_MEMCPY:
        take_peer_copy(chrome, event);
        return true;
    case CATEGORY_CUDA_RUNTIME:
        if (event->entry->name &&
            !strncmp(event->entry->name->text, "hipMemcpy", strlen("hipMemcpy")) &&
            json_scaled(json_member(event->entry->args, "size"), 0, &size))
            fields_set(&event->event.fields, FIELD_BYTES, size);
        break;
    case CATEGORY_CPU_OP:
    case CATEGORY_USER_ANNOTATION:
        take_operator(chrome, event);
        break;
    default:
        return true;
    }
    if (!kineto->pid)
        kineto->pid = json_number_or(event->entry->pid, 0);
    return true;
}

/* In a joined file, gives events without a rank, such as arrows, the rank of the other events with
 * their pid. */
static void assign_unranked_threads(struct import *import)
{
    struct map owners = {0};

    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = import->first_thread; i < import->threads.count; i++) {
            struct import_thread *thread = &import->threads.items[i];
            size_t unranked = import->source->first_process, owner = map_get(&owners, thread->pid);

            if (thread->process != unranked)
                import_map_set(import, &owners, thread->pid, thread->process);
            else if (pass)
                thread->process = owner ? owner : unranked + 1;
        }
    }
    map_free(&owners);
}

static void finish(struct chrome *chrome)
{
    const struct kineto *kineto = chrome->state;
    struct import *import = chrome->import;
    size_t first = import->source->first_process;
    struct import_process *header = import_main_process(chrome->import);
    /* A joined file may still have one rank's header. With a header, the events' own ranks are
     * believed only if there are at least two. */
    size_t least_ranks = header->rank < 0 ? 1 : 2;

    header->pid = kineto->pid;
    for (size_t i = first + 1; i < import->processes.count; i++) {
        if (import->processes.items[i].rank == header->rank)
            import->processes.items[i].host = header->host;
    }
    if (kineto->ranked_slices * 2 > kineto->slices && import->processes.count > first + least_ranks)
        assign_unranked_threads(import);
    else
        for (size_t i = first; i < import->processes.count; i++)
            import->processes.items[i].same_as = first;
    /* PyTorch's other pids are only headings in the viewer, so a thread's name does not need its
     * pid's. */
    for (size_t i = import->first_thread; i < import->threads.count; i++)
        chrome_name_thread(chrome, &import->threads.items[i], false);
}

static const struct chrome_dialect dialect = {
    .state_bytes = sizeof(struct kineto),
    .keys = (const char *const[]){"distributedInfo", "host_name", NULL},
    .on_key = take_key,
    .categories = categories,
    .on_event = take_event,
    .on_end = finish,
};

const struct trace_format kineto_format = {
    .name = "PyTorch",
    .detect_key = detect_key,
    .detect_event = detect_event,
    .dialect = &dialect,
};
