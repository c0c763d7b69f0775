#include "merge/repair/assign_ranks.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/model/job_identity.h"
#include "base/text.h"
#include "merge/repair/host_list.h"

#define MAX_LIST_BYTES 200

/* Returns the number after a word, or -1. For "rank" it accepts "rank3", "rank-3" and "RANK_3", but
 * not "local_rank3" or "8rank". */
static int64_t number_after_word(const char *name, const char *word)
{
    for (const char *at = name; (at = strcasestr(at, word)); at++) {
        const char *digits = at + strlen(word);
        bool is_local = at - name >= 6 && !strncasecmp(at - 6, "local", 5);

        digits += *digits && strchr("-_=.", *digits);
        int64_t number = text_take_number(&digits);

        if (number >= 0 && number < JOB_MAX_RANKS && !is_local &&
            (at == name || !isalnum((unsigned char)at[-1])))
            return number;
    }
    return -1;
}

/* Returns the host in a file name, or 0. TensorBoard's handler names a trace
 * HOST_PID.TIME.pt.trace.json. */
static uint32_t host_in_name(struct import *import, const char *name, int64_t pid)
{
    struct path ending = path_format("_%lld.", (long long)pid);
    const char *at = pid ? strstr(name, ending.text) : NULL;

    return at && strstr(at, ".pt.trace.json")
               ? string_table_add(&import->trace->names, name, (size_t)(at - name))
               : 0;
}

/* Whether the process's source also holds another rank. */
static bool shares_source(const struct import *import, const struct import_process *process)
{
    const struct import_source *source = &import->sources.items[process->source];

    for (size_t i = source->first_process; i < source->first_process + source->process_count; i++) {
        if (&import->processes.items[import->processes.items[i].same_as] != process)
            return true;
    }
    return false;
}

/* Returns the folder that the user chose for a trace. JAX and TensorFlow write into
 * plugins/profile/TIME below it. */
static struct path folder_of(const struct import_source *source)
{
    struct path folder = path_directory(path_absolute(source->path).text);
    struct path above = path_directory(folder.text);

    if (!text_ends_with(above.text, "/plugins/profile"))
        return path_directory(source->path);
    return path_directory(path_directory(above.text).text);
}

/* The number in the name of a file with several GPUs is no rank, but it tells the processes of one
 * host apart. */
static void name_split_gpus(struct import *import, const struct import_source *source,
                            int64_t number)
{
    for (size_t i = 0; i < source->process_count; i++) {
        struct import_process *process = &import->processes.items[source->first_process + i];

        process->name_slot = number < 0 ? 0 : hash_pair(0, (uint64_t)number) | UINT64_C(1) << 63;
        if (!process->host)
            process->host = host_in_name(import, path_last_part(source->path), process->pid);
    }
}

void assign_ranks_by_name(struct import *import, const struct import_source *source)
{
    struct import_process *processes = import->processes.items;
    struct import_process *process = &processes[processes[source->first_process].same_as];
    const char *name = path_last_part(source->path);
    int64_t folder_rank = number_after_word(path_last_part(folder_of(source).text), "rank");

    /* Times that count from each profile's own start are not on the host's clock. */
    for (size_t i = 0; i < source->process_count; i++) {
        if (source->is_one_process && !source->base_ns && folder_rank >= 0)
            processes[source->first_process + i].host = 0;
    }
    if (source->has_split_gpus)
        name_split_gpus(import, source, MAX(number_after_word(name, "rank"), folder_rank));
    if (shares_source(import, process))
        return;
    process->host_is_from_name |= !process->host;
    process->rank_is_from_name = process->rank < 0;
    if (!process->host)
        process->host = host_in_name(import, name, process->pid);
    if (process->rank < 0)
        process->rank = number_after_word(name, "rank");
    /* In a host's name, as in worker-3_4100, the number is not a rank. */
    if (process->rank < 0 && !process->host)
        process->rank = number_after_word(name, "worker");
    if (process->rank < 0)
        process->rank = folder_rank;
    process->rank_is_from_name &= process->rank >= 0;
}

uint64_t assign_ranks_site(const struct import_source *source)
{
    static const char *const words[] = {"node", "host", "gpu"};
    struct path folder = path_directory(source->path);
    struct path names =
        path_format("%s/%s", path_last_part(folder.text), path_last_part(source->path));
    uint64_t site = 0;

    for (size_t i = 0; i < ARRAY_LEN(words); i++) {
        for (const char *at = names.text; (at = strcasestr(at, words[i])); at++) {
            size_t size = strlen(words[i]);

            if (at > names.text && isalnum((unsigned char)at[-1]))
                continue;
            size += at[size] && strchr("-_=", at[size]) && isdigit((unsigned char)at[size + 1]);
            while (isalnum((unsigned char)at[size]))
                size++;
            site = hash_pair(site, hash_bytes(at, size));
        }
    }
    return site;
}

static int compare_unranked(const void *left, const void *right, void *context)
{
    const struct import_process *a = *(void *const *)left, *b = *(void *const *)right;
    const struct import_source *sources = context;

    if (a->source == b->source)
        return a->order != b->order ? COMPARE(a->order, b->order) : COMPARE(a, b);
    int order = strverscmp(sources[a->source].path, sources[b->source].path);

    return order ? order : COMPARE(a->source, b->source);
}

static void note_numbering(struct import *import, const struct import_process *first, size_t count)
{
    if (count < 2)
        return;
    trace_note(import->trace, "",
               "the traces give no rank for %zu processes, so those were numbered in order, "
               "from rank %lld for %s%s%s",
               count, (long long)first->rank, trace_name(import->trace, first->label),
               first->label ? " of " : "", import->sources.items[first->source].path);
    trace_soften_note(import->trace);
}

/* Gives the free ranks to the processes that have none, in the order of their file names. Returns
 * false when out of memory. */
static bool number_unranked(struct import *import)
{
    ARRAY(struct import_process *) unranked = {0};
    struct map taken = {0}, given = {0};
    bool done = true;

    PROCESSES_EACH (process, import)
        done &= process->rank < 0 ? ARRAY_PUSH(unranked, process)
                                  : !!map_insert(&taken, (uint64_t)process->rank);
    if (unranked.count)
        qsort_r(unranked.items, unranked.count, sizeof(struct import_process *), compare_unranked,
                import->sources.items);
    for (uint64_t i = 0, next = 0; i < unranked.count && done; i++) {
        struct map_slot *slot = map_insert(&given, import_process_key(unranked.items[i]));

        while (map_find(&taken, next))
            next++;
        if ((done = slot) && !slot->number)
            slot->number = ++next;
        unranked.items[i]->rank = done ? (int64_t)slot->number - 1 : 0;
    }
    if (done && unranked.count)
        note_numbering(import, unranked.items[0], given.count);
    free(unranked.items);
    map_free(&taken);
    map_free(&given);
    return done;
}

/* Adds the process's host, and returns its index or -1. `given` is the user's name for it, or NULL.
 * A rank whose host is unknown gets an anonymous one of its own, unless its source says that its
 * ranks share a clock. */
static int add_host(struct import *import, const struct import_process *process, const char *given)
{
    struct trace *trace = import->trace;
    const struct import_source *source = &import->sources.items[process->source];
    const struct import_process *first =
        &import->processes.items[import->processes.items[source->first_process].same_as];
    bool shares = source->one_clock && shares_source(import, process);
    struct path name = path_format("%s", given ? given : trace_name(trace, process->host));
    bool anonymous = !*name.text;

    /* The files of several processes with split GPUs may all have one name. */
    if (anonymous && source->has_split_gpus)
        name = path_format("rank %lld", (long long)first->rank);
    else if (anonymous && shares)
        name = path_format("all of %s", path_last_part(source->path));
    else if (anonymous)
        name = path_format("rank %lld", (long long)process->rank);
    int host = trace_host(trace, name.text);

    if (host >= 0)
        trace->hosts.items[host].anonymous = anonymous;
    return host;
}

static int compare_ranks(const void *left, const void *right)
{
    const struct import_process *a = *(void *const *)left, *b = *(void *const *)right;
    return a->rank != b->rank ? COMPARE(a->rank, b->rank) : COMPARE(a, b);
}

/* Gives each rank its host, and numbers the processes of a rank that has several. Hosts are added
 * in the order of their lowest ranks. Returns false when out of memory. */
static bool place_workers(struct import *import, struct host_list *hosts)
{
    ARRAY(struct import_process *) ordered = {0};
    bool done = true;

    PROCESSES_EACH (process, import)
        done &= ARRAY_PUSH(ordered, process);
    ARRAY_SORT(ordered, compare_ranks);
    for (size_t i = 0, first = 0; i < ordered.count && done; i++) {
        struct import_process *process = ordered.items[i];
        struct rank *rank = &import->trace->ranks.items[process->rank];

        if (process->rank != ordered.items[first]->rank)
            first = i;
        if (i > first) {
            ordered.items[first]->ordinal = 1;
            process->ordinal = (uint32_t)(i - first + 1);
        }
        if (rank->host < 0)
            rank->host = add_host(import, process, host_list_at(hosts, process->rank));
        done = rank->host >= 0;
    }
    free(ordered.items);
    return done;
}

static void note_missing(const struct import *import)
{
    struct trace *trace = import->trace;
    bool is_size_known = false, is_horovod = false;
    ARRAY(int) missing = {0};
    struct buffer list = {0};

    for (size_t i = 0; i < trace->ranks.count; i++)
        trace->failed |= trace->ranks.items[i].left_out && !ARRAY_PUSH(missing, (int)i);
    PROCESSES_EACH (process, import) {
        const struct import_source *source = &import->sources.items[process->source];

        is_size_known |= source->world_size >= (int64_t)trace->ranks.count;
        is_horovod |= !strcmp(source->format, "Horovod");
    }
    text_add_ranges(&list, missing.items, missing.count);
    trace->partial |= missing.count > 0;
    const char *plural = text_plural((int64_t)missing.count);
    const char *more = list.size > MAX_LIST_BYTES ? "..." : "";

    /* Horovod writes one file for all ranks, so there is none to add. */
    if (missing.count && is_horovod)
        trace_note(trace, "",
                   "the timeline never names rank%s %.*s%s, so collectives are matched among the "
                   "others",
                   plural, MAX_LIST_BYTES, buffer_string(&list), more);
    else if (missing.count)
        trace_note(trace, "",
                   "the traces lack rank%s %.*s%s of %s%zu, so collectives are matched among the "
                   "others; add their files for the whole job",
                   plural, MAX_LIST_BYTES, buffer_string(&list), more,
                   is_size_known ? "" : "at least ", trace->ranks.count);
    buffer_free(&list);
    free(missing.items);
}

/* Returns the number of the job's ranks, or an error that names the file which claims too many. */
static int count_ranks(const struct import *import, struct error *err)
{
    int64_t size = 0, processes = 0;
    const char *path = "", *where = "";

    PROCESSES_EACH (process, import) {
        const struct import_source *source = &import->sources.items[process->source];
        int64_t claimed = MAX(process->rank + 1, source->world_size);

        processes++;
        if (claimed <= size)
            continue;
        size = claimed;
        path = source->path;
        where = process->rank_is_from_name && size > source->world_size ? "name" : "content";
    }
    if (size > JOB_MAX_RANKS || size - processes > TRACE_MAX_ABSENT_RANKS)
        return error_set(
            err, -E2BIG,
            "by its %s, %s belongs to a job with at least %s ranks, but the limit is %s "
            "ranks, of which %s may lack a trace; correct the rank or the job's size "
            "there, or add the other ranks' files",
            where, path, text_count(size).text, text_count(JOB_MAX_RANKS).text,
            text_count(TRACE_MAX_ABSENT_RANKS).text);
    return (int)size;
}

int assign_ranks(struct import *import, const struct input_request *request, struct error *err)
{
    struct trace *trace = import->trace;
    struct host_list hosts = {0};
    size_t known = trace->ranks.count;

    if (!number_unranked(import))
        return error_no_memory(err);
    int size = count_ranks(import, err);

    if (size < 0)
        return size;
    if (!trace_rank(trace, size - 1))
        return error_no_memory(err);
    while (known < trace->ranks.count)
        trace->ranks.items[known++].left_out = true;
    PROCESSES_EACH (process, import)
        trace->ranks.items[process->rank].left_out = false;
    int rc = host_list_read(&hosts, request->hosts, request->ranks_per_host, trace, err);

    if (rc == 0 && !place_workers(import, &hosts))
        rc = error_no_memory(err);
    host_list_free(&hosts);
    note_missing(import);
    return rc;
}
