#include "merge/repair/host_list.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/text.h"
#include "merge/codec/decompress.h"

#define MAX_FILE_BYTES (64 << 20)

struct host_placement {
    struct host_list *list;
    struct trace *trace;
    int64_t ranks, placed;
    bool is_file;
    struct error *err;
};

void host_list_free(struct host_list *list)
{
    host_file_free(&list->file);
    free(list->name_by_rank);
}

static bool is_one_name(const char *given)
{
    return !strpbrk(given, ",;:*=[ \t\r\n");
}

/* Guesses whether a value that names no existing file was meant to. A single word could also be the
 * job's only host. */
static bool looks_like_file(const char *given)
{
    static const char *const parts[] = {"file", "list", "hosts", "nodes", "machines"};
    static const char *const endings[] = {".txt", ".csv", ".tsv", ".lst", ".cfg", ".conf", ".gz"};

    if (strchr(given, '/') && !strpbrk(given, "\r\n"))
        return true;
    for (size_t i = 0; i < ARRAY_LEN(parts); i++) {
        if (strcasestr(given, parts[i]))
            return is_one_name(given);
    }
    for (size_t i = 0; i < ARRAY_LEN(endings); i++) {
        if (text_ends_with(given, endings[i]))
            return true;
    }
    return false;
}

static int read_file(const char *path, struct buffer *text, struct error *err)
{
    struct decompressor *bytes = NULL;
    int rc = decompressor_open(path, &bytes, err);

    if (rc == -ENOENT && !strchr(path, '/'))
        return error_set(err, rc, "--hosts: %s; if that is the only host, write %s:RANKS",
                         err->message, path);
    for (size_t size = 1; rc == 0 && size && buffer_reserve(text, BUFSIZ); text->size += size) {
        size = decompressor_read(bytes, text->data + text->size, BUFSIZ);
        if (text->size > MAX_FILE_BYTES || memchr(text->data + text->size, '\0', size))
            rc = error_set(err, -EINVAL,
                           "%s is not a list of hosts: it is not text, or over 64 MiB", path);
    }
    if (rc == 0 && decompressor_fault(bytes))
        rc = error_set(err, -EIO, "%s is damaged or cut short; copy it again", path);
    decompressor_close(bytes);
    return rc < 0 ? error_set(err, rc, "--hosts: %s", err->message) : 0;
}

/* Gives the next `count` ranks to a host. */
static void place(struct host_placement *placing, uint32_t name, int64_t count)
{
    for (; count > 0 && placing->placed < placing->ranks; count--)
        placing->list->name_by_rank[placing->placed++] = name;
}

static int place_by_rankfile(struct host_placement *placing)
{
    struct host_file *file = &placing->list->file;
    uint32_t *names = placing->list->name_by_rank;

    for (const struct host_entry *entry = file->entries.items; entry < ARRAY_END(file->entries);
         entry++) {
        if (entry->rank >= placing->ranks)
            continue;
        if (names[entry->rank]) {
            file->bad_line = entry->line;
            return error_set(placing->err, -EINVAL, "rank %lld has a host already",
                             (long long)entry->rank);
        }
        names[entry->rank] = entry->name;
    }
    for (int64_t rank = 0; rank < placing->ranks; rank++) {
        if (!names[rank] && !placing->trace->ranks.items[rank].left_out)
            return error_set(placing->err, -EINVAL, "it has no line for rank %lld",
                             (long long)rank);
    }
    placing->placed = placing->ranks;
    return 0;
}

/* Gives each host --ranks-per-host ranks, whatever its slots, as mpirun -npernode does. */
static void place_per_host(struct host_placement *placing)
{
    const struct host_file *file = &placing->list->file;
    uint32_t last = 0;

    for (const struct host_entry *entry = file->entries.items; entry < ARRAY_END(file->entries);
         entry++) {
        if (entry->name > last && entry->count)
            place(placing, last = entry->name, placing->list->ranks_per_host);
    }
}

/* The first entry that names a host again after another one, or NULL. */
static const struct host_entry *find_repeat(const struct host_file *file)
{
    for (size_t i = 1; i < file->entries.count; i++) {
        if (file->entries.items[i].name < file->entries.items[i - 1].name)
            return &file->entries.items[i];
    }
    return NULL;
}

/* How many ranks a host without a count gets: an equal share if no host has a count and the ranks
 * divide evenly, or else 1. */
static int64_t share_of(const struct host_placement *placing)
{
    const struct host_file *file = &placing->list->file;
    int64_t entries = (int64_t)file->entries.count;

    for (int64_t i = 0; i < entries; i++) {
        if (file->entries.items[i].count >= 0)
            return 1;
    }
    return entries && placing->ranks % entries == 0 ? placing->ranks / entries : 1;
}

static int place_in_order(struct host_placement *placing)
{
    struct host_file *file = &placing->list->file;
    const struct host_entry *again = find_repeat(file);
    int64_t share = share_of(placing);

    /* Open MPI merges a host's entries into its first, while other launchers keep the order. */
    if (again && file->has_slots) {
        file->bad_line = again->line;
        return error_set(placing->err, -EINVAL,
                         "%s is listed twice; give it all its slots in one line",
                         string_table_get(&file->names, again->name));
    }
    if (again && placing->is_file)
        trace_note(placing->trace, "",
                   "--hosts names %s again in line %d, and the ranks were placed in that order; "
                   "Open MPI keeps a host's ranks together instead, so for its jobs add "
                   "--ranks-per-host",
                   string_table_get(&file->names, again->name), again->line);
    for (const struct host_entry *entry = file->entries.items; entry < ARRAY_END(file->entries);
         entry++)
        place(placing, entry->name, entry->count < 0 ? share : entry->count);
    return 0;
}

static void note_spare_hosts(const struct host_placement *placing)
{
    const struct host_file *file = &placing->list->file;
    uint32_t last = 0;

    for (int64_t rank = 0; rank < placing->ranks; rank++)
        last = MAX(last, placing->list->name_by_rank[rank]);
    if (last < file->names.offsets.count)
        trace_note(placing->trace, "",
                   "--hosts has room for more than the %lld ranks, so %s and the hosts after it "
                   "got none; if the job ran on those too, add --ranks-per-host",
                   (long long)placing->ranks, string_table_get(&file->names, last + 1));
}

static int place_ranks(struct host_placement *placing)
{
    struct host_list *list = placing->list;
    int rc = 0;

    if (list->file.entries.items[0].rank >= 0)
        return place_by_rankfile(placing);
    if (list->ranks_per_host)
        place_per_host(placing);
    else
        rc = place_in_order(placing);
    if (rc == 0 && placing->placed < placing->ranks)
        return error_set(placing->err, -EINVAL,
                         "it has room for %lld of the %lld ranks; name a host for each rank, or "
                         "each host once with --ranks-per-host or as HOST:RANKS",
                         (long long)placing->placed, (long long)placing->ranks);
    if (rc == 0 && !list->ranks_per_host)
        note_spare_hosts(placing);
    return rc;
}

static int use_text(struct host_placement *placing, const char *given, char *text)
{
    struct host_file *file = &placing->list->file;
    struct error *err = placing->err;
    int rc = host_file_parse(file, text, err);

    if (rc == 0)
        rc = place_ranks(placing);
    if (rc == 0 || rc == -ENOMEM)
        return rc;
    if (file->bad_line && (placing->is_file || strchr(given, '\n')))
        error_format(err, "line %d: %s", file->bad_line, err->message);
    return error_set(err, rc, "--hosts %.200s: %s", given, err->message);
}

int host_list_read(struct host_list *list, const char *given, int64_t ranks_per_host,
                   struct trace *trace, struct error *err)
{
    struct host_placement placing = {list, trace, (int64_t)trace->ranks.count, .err = err};
    struct buffer text = {0};
    struct stat status;
    int rc = 0;

    list->ranks_per_host = ranks_per_host;
    if (!given)
        return 0;
    placing.is_file =
        (stat(given, &status) == 0 && !S_ISDIR(status.st_mode)) || looks_like_file(given);
    if (placing.is_file)
        rc = read_file(given, &text, err);
    else
        buffer_add_string(&text, given);
    buffer_string(&text);
    list->name_by_rank = calloc(trace->ranks.count, sizeof(*list->name_by_rank));
    if (rc == 0 && (text.failed || !list->name_by_rank))
        rc = error_no_memory(err);
    if (rc == 0)
        rc = use_text(&placing, given, text.data);
    if (rc == 0 && !placing.is_file && is_one_name(given) && !ranks_per_host)
        trace_note(trace, "",
                   "there is no file %s, so --hosts put all ranks on a host of that name; write "
                   "%s:%lld if that is intended",
                   given, given, (long long)placing.ranks);
    buffer_free(&text);
    return rc;
}

const char *host_list_at(struct host_list *list, int64_t rank)
{
    if (list->name_by_rank)
        return string_table_get(&list->file.names, list->name_by_rank[rank]);
    if (!list->ranks_per_host)
        return NULL;
    snprintf(list->numbered, sizeof(list->numbered), "host%lld",
             (long long)(rank / list->ranks_per_host));
    return list->numbered;
}
