#include "merge/foreign/host_list.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/job.h"
#include "base/text.h"
#include "merge/json/bytes.h"

#define MAX_FILE_BYTES (64 << 20)
#define SPACE " \t\r"

void host_list_free(struct host_list *list)
{
    names_free(&list->names);
    free(list->slots.items);
}

static int read_file(const char *path, struct buffer *text, struct error *err)
{
    struct bytes *bytes = NULL;
    int rc = bytes_open(path, &bytes, err);

    for (size_t size = 1; rc == 0 && size && buffer_reserve(text, BUFSIZ); text->size += size) {
        size = bytes_read(bytes, text->data + text->size, BUFSIZ);
        if (text->size > MAX_FILE_BYTES)
            rc = error_set(err, -E2BIG, "%s is too large to be a list of hosts", path);
    }
    bytes_close(bytes);
    return rc;
}

/* Returns whether it had a count, or an error. */
static int add_entry(struct host_list *list, char *entry, struct error *err)
{
    entry += strspn(entry, SPACE);
    size_t size = strcspn(entry, SPACE);
    const char *colon = memrchr(entry, ':', size);
    int64_t count = text_number_after(entry, " slots=");

    if (colon && colon + 1 + strspn(colon + 1, "0123456789") == entry + size) {
        count = text_number_after(colon, ":");
        size = (size_t)(colon - entry);
    }
    uint32_t name = names_add(&list->names, entry, size);

    for (int64_t i = 0; size && i < (count < 0 ? 1 : count) && list->slots.count < JOB_MAX_RANKS;
         i++) {
        if (!name || !ARRAY_PUSH(list->slots, name))
            return error_no_memory(err);
    }
    return count >= 0;
}

static int add_entries(struct host_list *list, char *text, struct error *err)
{
    int counted = 0;

    for (char *line; (line = strsep(&text, "\n"));) {
        line[strcspn(line, "#")] = '\0';
        for (char *entry; (entry = strsep(&line, ","));) {
            int rc = add_entry(list, entry, err);

            if (rc < 0)
                return rc;
            counted |= rc;
        }
    }
    return counted;
}

static int fit_to_ranks(struct host_list *list, bool counted, int64_t ranks, struct error *err)
{
    int64_t slots = (int64_t)list->slots.count;

    if (counted)
        list->ranks_per_slot = 1;
    else if (!list->ranks_per_slot)
        list->ranks_per_slot = slots && slots < ranks && ranks % slots == 0 ? ranks / slots : 1;
    if (slots * MIN(list->ranks_per_slot, ranks) >= ranks)
        return 0;
    return error_set(err, -EINVAL,
                     "--hosts has room for %lld of the %lld ranks; name a host for each rank, or "
                     "each host once with --ranks-per-host or as HOST:RANKS",
                     (long long)slots * list->ranks_per_slot, (long long)ranks);
}

int host_list_read(struct host_list *list, const char *given, int64_t ranks_per_host, int64_t ranks,
                   struct error *err)
{
    struct buffer text = {0};
    struct stat status;
    int rc = 0;

    list->ranks_per_slot = ranks_per_host;
    if (!given)
        return 0;
    if (strchr(given, '/') || (stat(given, &status) == 0 && S_ISREG(status.st_mode)))
        rc = read_file(given, &text, err);
    else
        buffer_add_string(&text, given);
    buffer_string(&text);
    if (rc == 0)
        rc = text.failed ? error_no_memory(err) : add_entries(list, text.data, err);
    buffer_free(&text);
    return rc < 0 ? rc : fit_to_ranks(list, rc, ranks, err);
}

const char *host_list_at(struct host_list *list, int64_t rank)
{
    if (!list->ranks_per_slot)
        return NULL;
    if (list->slots.count)
        return names_get(&list->names, list->slots.items[rank / list->ranks_per_slot]);
    snprintf(list->numbered, sizeof(list->numbered), "host%lld",
             (long long)(rank / list->ranks_per_slot));
    return list->numbered;
}
