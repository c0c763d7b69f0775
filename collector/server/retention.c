#include "collector/server/retention.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "collector/output/provenance.h"
#include "store/file_names.h"

#define STORE_ENDING ".store"
#define SWEEP_EVERY_NS (2 * NS_PER_S)

/* After a sweep, pause for this many times its duration, counting at most a second of that. */
#define SWEEP_PAUSE_FACTOR 50

/* A temporary file that has not changed for this long was left by a process that was killed. */
#define STALE_TEMPORARY_NS (3600 * NS_PER_S)

struct path retention_timeline(const char *directory, const char *job)
{
    /* Such a name would be a hidden file, look like an option, or lead out of the directory. */
    if (*job == '.' || *job == '-')
        return path_format("%s/job-%016llx" RETENTION_EXTENSION, directory,
                           (unsigned long long)hash_string(job));
    return path_format("%s/%s" RETENTION_EXTENSION, directory, job);
}

struct path retention_name(const char *file)
{
    return path_format("%.*s", (int)(strlen(file) - strlen(RETENTION_EXTENSION)), file);
}

int retention_each_store(const char *directory, void (*visit)(void *context, const char *name),
                         void *context, struct error *err)
{
    DIR *listing = opendir(directory);

    if (!listing)
        return error_system(err, "cannot read %s", directory);
    for (const char *name; (name = outputs_next_name(listing));) {

        if (*name != '.' && *name != '-' && text_ends_with(name, STORE_ENDING) &&
            outputs_is_store(path_format("%s/%s", directory, name).text))
            visit(context,
                  path_format("%.*s", (int)(strlen(name) - strlen(STORE_ENDING)), name).text);
    }
    return 0;
}

static int64_t directory_bytes(const char *path)
{
    DIR *listing = opendir(path);
    int64_t size_bytes = 0;
    struct stat status;

    for (const char *name; (name = outputs_next_name(listing));) {
        if (fstatat(dirfd(listing), name, &status, 0) == 0 && S_ISREG(status.st_mode))
            size_bytes += status.st_size;
    }
    return size_bytes;
}

static void add_row(void *context, const char *name)
{
    struct retention *retention = context;
    struct path timeline = retention_timeline(retention->directory, name);
    struct path store = file_names_store(timeline.text);
    struct retention_row row = {.timeline_bytes = -1};
    struct contact contact;
    struct stat status;

    if (lstat(store.text, &status) < 0 || !S_ISDIR(status.st_mode))
        return;
    text_copy(row.name, sizeof(row.name), name);
    row.is_sealed = !outputs_is_unsealed(store.text, &contact);
    row.store_bytes = directory_bytes(store.text);
    row.changed_unix_ns = clock_timespec_ns(status.st_mtim);
    row.provenance = provenance_read(store.text);
    if (row.provenance)
        row.own_bytes = provenance_store_bytes(row.provenance, store.text);
    if (stat(timeline.text, &status) == 0) {
        row.timeline_bytes = status.st_size;
        row.changed_unix_ns = MAX(row.changed_unix_ns, clock_timespec_ns(status.st_mtim));
        if (row.provenance && provenance_has_file(row.provenance, timeline.text))
            row.own_bytes += status.st_size;
    }
    if (!ARRAY_PUSH(retention->next.rows, row))
        free(row.provenance);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(a, b);
}

static struct retention_row *find_row(const struct retention_listing *listing, const char *timeline)
{
    if (!listing->rows.count || !text_ends_with(timeline, RETENTION_EXTENSION))
        return NULL;
    return bsearch(retention_name(timeline).text, listing->rows.items, listing->rows.count,
                   sizeof(struct retention_row), compare_names);
}

static bool is_temporary(const char *name)
{
    const char *random = text_after(name, ".clustertrace-");

    return random && strspn(random, "0123456789abcdef") == 16 && !strcmp(random + 16, ".tmp");
}

/* Adds a capture's size to its run, or deletes a stale temporary file. */
static void take_other_file(struct retention *retention, const char *name)
{
    const struct retention_listing *listing = &retention->next;
    struct path path = path_format("%s/%s", retention->directory, name), owner;
    struct retention_row *row = NULL;
    struct stat status;

    if (outputs_parse_capture(name, &owner) && !find_row(listing, name))
        row = find_row(listing, owner.text);
    if ((!row && !is_temporary(name)) || lstat(path.text, &status) < 0)
        return;
    if (row) {
        row->capture_bytes += status.st_size;
        if (row->provenance && provenance_has_file(row->provenance, path.text))
            row->own_bytes += status.st_size;
    } else if (clock_read_pair().unix_ns - clock_timespec_ns(status.st_mtim) > STALE_TEMPORARY_NS) {
        unlink(path.text);
    }
}

static void take_other_files(struct retention *retention)
{
    DIR *listing = opendir(retention->directory);

    ARRAY_SORT(retention->next.rows, compare_names);
    for (const char *name; (name = outputs_next_name(listing));)
        take_other_file(retention, name);
}

static int compare_ages(const void *left, const void *right)
{
    const struct retention_row *a = left, *b = right;

    return a->changed_unix_ns != b->changed_unix_ns
               ? COMPARE(b->changed_unix_ns, a->changed_unix_ns)
               : strcmp(a->name, b->name);
}

static int64_t row_bytes(const struct retention_row *row)
{
    return row->store_bytes + row->capture_bytes + MAX(row->timeline_bytes, 0);
}

static bool is_removable(const struct retention_row *row)
{
    return row->is_sealed && row->provenance && provenance_is_finished(row->provenance);
}

/* Returns the option by which the run must be deleted, or NULL. The newest is never deleted for
 * size, or its owner might not get to see it. */
static const char *why_remove(const struct retention *retention, const struct retention_row *row,
                              bool is_newest)
{
    if (!is_removable(row))
        return NULL;
    if (retention->keep_ns && clock_read_pair().unix_ns - row->changed_unix_ns > retention->keep_ns)
        return "--keep-for";
    if (retention->keep_bytes && retention->next.own_bytes > retention->keep_bytes && !is_newest)
        return "--keep-size";
    return NULL;
}

static void remove_if_own(const struct provenance *provenance, const char *path)
{
    if (provenance_has_file(provenance, path))
        unlink(path);
}

static void remove_captures(const struct provenance *provenance, const char *timeline)
{
    DIR *listing = opendir(path_directory(timeline).text);

    for (uint32_t number; (number = outputs_next_capture(listing, timeline));)
        remove_if_own(provenance, outputs_capture(timeline, number).text);
}

/* Deletes a run's files. False if it is in use, or if another run has taken its name since the
 * listing. */
static bool remove_run(const struct retention *retention, const struct retention_row *row)
{
    struct path timeline = retention_timeline(retention->directory, row->name);
    struct path store = file_names_store(timeline.text);
    int lock_fd = outputs_lock_sealed(store.text);

    if (lock_fd < 0)
        return false;
    bool is_as_listed = provenance_is_current(row->provenance, store.text);

    if (is_as_listed) {
        remove_if_own(row->provenance, timeline.text);
        remove_captures(row->provenance, timeline.text);
        provenance_empty_store(row->provenance, store.text);
    }
    /* NFS keeps the deleted lock file under another name until it is closed. */
    close(lock_fd);
    if (is_as_listed)
        rmdir(store.text);
    return is_as_listed;
}

static void remove_old(struct retention *retention)
{
    struct retention_listing *next = &retention->next;
    size_t newest = 0;

    while (newest < next->rows.count && !is_removable(&next->rows.items[newest]))
        newest++;
    for (size_t i = next->rows.count; i-- > 0;) {
        struct retention_row *row = &next->rows.items[i];
        const char *limit = why_remove(retention, row, i == newest);

        if (!limit || !remove_run(retention, row))
            continue;
        log_progress("removed %s (%s), by %s", row->name, text_bytes((double)row->own_bytes).text,
                     limit);
        next->size_bytes -= row_bytes(row);
        next->own_bytes -= row->own_bytes;
        next->removed++;
        free(row->provenance);
        memmove(row, row + 1, (--next->rows.count - i) * sizeof(*row));
    }
}

static void log_unmanaged_runs(const struct retention *retention)
{
    int64_t count = 0, size_bytes = 0;

    for (size_t i = 0; i < retention->next.rows.count; i++) {
        const struct retention_row *row = &retention->next.rows.items[i];

        if (!row->provenance && row->is_sealed) {
            count++;
            size_bytes += row_bytes(row);
        }
    }
    if (count)
        log_progress("retention leaves alone %lld run%s (%s) that this collector has no record of "
                     "making",
                     (long long)count, text_plural(count), text_bytes((double)size_bytes).text);
}

static int sweep(void *context, struct error *err)
{
    struct retention *retention = context;
    struct retention_listing *next = &retention->next;
    int rc = retention_each_store(retention->directory, add_row, retention, err);

    take_other_files(retention);
    ARRAY_SORT(next->rows, compare_ages);
    for (size_t i = 0; i < next->rows.count; i++) {
        next->size_bytes += row_bytes(&next->rows.items[i]);
        next->own_bytes += next->rows.items[i].own_bytes;
    }
    if (!retention->due_ns)
        log_unmanaged_runs(retention);
    remove_old(retention);
    for (size_t i = 0; i < next->rows.count; i++) {
        free(next->rows.items[i].provenance);
        next->rows.items[i].provenance = NULL;
    }
    return rc;
}

void retention_poll(struct retention *retention)
{
    int64_t now_ns = clock_now_ns();

    if (background_thread_poll(&retention->sweep)) {
        free(retention->listing.rows.items);
        retention->listing = retention->next;
        retention->next = (struct retention_listing){.removed = retention->listing.removed};
        retention->due_ns =
            now_ns +
            MAX(SWEEP_EVERY_NS, SWEEP_PAUSE_FACTOR * MIN(now_ns - retention->swept_ns, NS_PER_S));
    }
    if (retention->sweep.is_running || (now_ns < retention->due_ns && !retention->is_stale))
        return;
    retention->is_stale = false;
    retention->swept_ns = now_ns;
    background_thread_start(&retention->sweep, sweep, retention);
}

void retention_close(struct retention *retention)
{
    background_thread_wait(&retention->sweep);
    free(retention->listing.rows.items);
    free(retention->next.rows.items);
}
