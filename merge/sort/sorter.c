#include "merge/sort/sorter.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/cli/progress.h"
#include "base/file.h"
#include "base/ordered_pool.h"
#include "merge/sort/sorter_runs.h"

#define MIN_ARENA_BYTES (64 << 10)
#define MAX_ARENA_BYTES (UINT64_C(1) << 31)
#define MIN_HALVED_BYTES (4 * MIN_ARENA_BYTES)
#define MIN_HUGE_BYTES (32 << 20)
#define SMALL_PAGES_BYTES (2 << 20)
#define PROGRESS_RECORDS 4096

/* Records' data grows from its start, and their entries from its end. The gap between the two
 * always has room for a sorted copy of the entries. */
struct sort_arena {
    char *start;
    size_t size_bytes, data_bytes, count;
};

struct sorter {
    struct path directory;
    char *memory;
    size_t memory_bytes;
    struct sort_arena arena; /* all of the memory, or one half once there is a second thread */

    /* From the first spill on, a second thread sorts and writes one half while the other is
     * filled. */
    struct ordered_pool *pool;
    struct sort_arena spilled;
    bool is_spilling;
    int spill_failure; /* an errno */

    int64_t added, given; /* counts of records; `given` since the last rewind */
    bool reading;

    struct sorter_runs runs; /* the second thread owns them while is_spilling */
};

static size_t padded(size_t size_bytes)
{
    return (size_bytes + 7) & ~(size_t)7;
}

static struct sorter_entry *entries_of(const struct sort_arena *arena)
{
    return (struct sorter_entry *)(arena->start + arena->size_bytes) - arena->count;
}

static struct sorter_entry *sorted_of(const struct sort_arena *arena)
{
    return entries_of(arena) - arena->count;
}

struct sorter *sorter_create(const struct sort_budget *budget, int percent)
{
    struct sorter *sorter = calloc(1, sizeof(*sorter));

    if (!sorter)
        return NULL;
    sorter->directory = path_format("%s", budget->directory);
    sorter->runs.fd = -1;
    size_t size_bytes =
        padded(CLAMP(budget->bytes / 100 * (size_t)percent, MIN_ARENA_BYTES, MAX_ARENA_BYTES));

    /* Mapped, so that only what is touched costs memory, and all of it returns to the system. */
    sorter->memory = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (sorter->memory == MAP_FAILED) {
        free(sorter);
        return NULL;
    }
    /* Huge pages save most page faults. The two ends keep small pages, since a small trace touches
     * only those. */
    if (size_bytes >= MIN_HUGE_BYTES)
        madvise(sorter->memory + SMALL_PAGES_BYTES, size_bytes - 2 * (size_t)SMALL_PAGES_BYTES,
                MADV_HUGEPAGE);
    sorter->memory_bytes = size_bytes;
    sorter->arena = (struct sort_arena){sorter->memory, .size_bytes = size_bytes};
    return sorter;
}

static void free_memory(struct sorter *sorter)
{
    ordered_pool_destroy(sorter->pool);
    sorter->pool = NULL;
    if (sorter->memory)
        munmap(sorter->memory, sorter->memory_bytes);
    sorter->memory = NULL;
}

void sorter_destroy(struct sorter *sorter)
{
    if (!sorter)
        return;
    free_memory(sorter);
    sorter_runs_free(&sorter->runs);
    free(sorter);
}

int sorter_spill_error(const char *directory, int failure, struct error *err)
{
    if (!failure || failure == ENOMEM)
        return failure ? error_no_memory(err) : 0;
    return error_set(err, -failure,
                     "cannot use a temporary file in %s: %s; make room there, or allow more memory "
                     "with --memory",
                     directory, strerror(failure));
}

static void write_spilled(void *context, size_t job)
{
    struct sorter *sorter = context;
    const struct sort_arena *arena = &sorter->spilled;

    (void)job;
    sorter_entries_sort(entries_of(arena), arena->count, sorted_of(arena));
    sorter->spill_failure =
        sorter_runs_add(&sorter->runs, sorted_of(arena), arena->count, arena->start);
}

static int finish_spill(struct sorter *sorter, struct error *err)
{
    if (sorter->is_spilling)
        ordered_pool_take(sorter->pool);
    sorter->is_spilling = false;
    return sorter_spill_error(sorter->directory.text, sorter->spill_failure, err);
}

static void halve_if_threads_help(struct sorter *sorter)
{
    if (sorter->memory_bytes >= MIN_HALVED_BYTES && ordered_pool_threads() > 1 &&
        (sorter->pool = ordered_pool_create(2, write_spilled, sorter)))
        sorter->arena.size_bytes = sorter->memory_bytes / 16 * 8;
}

static int spill(struct sorter *sorter, struct error *err)
{
    struct sort_arena *arena = &sorter->arena;
    int rc = finish_spill(sorter, err);

    assert(sorter->memory); /* nothing is added after a rewind */
    if (rc < 0)
        return rc;
    if (sorter->runs.fd < 0 && (sorter->runs.fd = file_open_unnamed(sorter->directory.text)) < 0)
        return sorter_spill_error(sorter->directory.text, errno, err);
    sorter->spilled = *arena;
    arena->count = arena->data_bytes = 0;
    if (!sorter->pool) {
        write_spilled(sorter, 0);
        halve_if_threads_help(sorter);
        return finish_spill(sorter, err);
    }
    ordered_pool_add(sorter->pool);
    sorter->is_spilling = true;
    arena->start = sorter->memory + (arena->start == sorter->memory ? arena->size_bytes : 0);
    return 0;
}

int sorter_reserve(struct sorter *sorter, size_t max_bytes, int64_t **room, struct error *err)
{
    const struct sort_arena *arena = &sorter->arena;
    size_t entry_bytes = 2 * (arena->count + 1) * sizeof(struct sorter_entry);
    int rc = arena->data_bytes + padded(max_bytes) + entry_bytes > arena->size_bytes
                 ? spill(sorter, err)
                 : 0;

    *room = (int64_t *)(arena->start + arena->data_bytes);
    return rc;
}

void sorter_commit(struct sorter *sorter, const struct sort_key *key, const void *end)
{
    struct sort_arena *arena = &sorter->arena;
    size_t size_bytes = (size_t)((const char *)end - arena->start) - arena->data_bytes;

    sorter->added++;
    arena->count++;
    *entries_of(arena) = (struct sorter_entry){{{key->part[0], key->part[1], key->part[2]}},
                                               (uint32_t)arena->data_bytes,
                                               (uint16_t)size_bytes,
                                               0};
    arena->data_bytes += padded(size_bytes);
}

int sorter_add(struct sorter *sorter, struct sort_key key, const void *data, size_t size_bytes,
               struct error *err)
{
    int64_t *room;
    int rc = sorter_reserve(sorter, size_bytes, &room, err);

    if (rc == 0)
        sorter_commit(sorter, &key, size_bytes ? mempcpy(room, data, size_bytes) : room);
    return rc;
}

int sorter_add_event(struct sorter *sorter, struct sort_key key, const struct event *event,
                     struct error *err)
{
    int64_t *room;
    int rc = sorter_reserve(sorter, sizeof(*event), &room, err);

    if (rc == 0)
        sorter_commit(sorter, &key, event_pack(event, room));
    return rc;
}

static int finish_adding(struct sorter *sorter, struct error *err)
{
    const struct sort_arena *arena = &sorter->arena;

    sorter->reading = true;
    if (sorter->runs.fd < 0) {
        sorter_entries_sort(entries_of(arena), arena->count, sorted_of(arena));
        return 0;
    }
    int rc = arena->count ? spill(sorter, err) : 0;

    if (rc == 0)
        rc = finish_spill(sorter, err);
    free_memory(sorter);
    return rc;
}

int sorter_rewind(struct sorter *sorter, struct error *err)
{
    int rc = sorter->reading ? 0 : finish_adding(sorter, err);

    sorter->given = 0;
    if (sorter->added >= PROGRESS_RECORDS)
        progress_begin_events(sorter, sorter->added);
    if (rc < 0 || sorter->runs.fd < 0)
        return rc;
    return sorter_spill_error(sorter->directory.text,
                              sorter_runs_rewind(&sorter->runs, sorter->memory_bytes), err);
}

int sorter_next(struct sorter *sorter, struct sorted_record *record, struct error *err)
{
    if (sorter->given == sorter->added)
        return 0;
    if (++sorter->given % PROGRESS_RECORDS == 0)
        progress_add_events(sorter, PROGRESS_RECORDS);
    if (sorter->runs.fd >= 0) {
        int failure = sorter_runs_next(&sorter->runs, record);

        return failure ? sorter_spill_error(sorter->directory.text, failure, err) : 1;
    }
    const struct sorter_entry *entry = &sorted_of(&sorter->arena)[sorter->given - 1];

    *record =
        (struct sorted_record){entry->key, sorter->arena.start + entry->offset, entry->size_bytes};
    return 1;
}
