#include "merge/sorter.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/array.h"
#include "base/buffer.h"
#include "base/file.h"
#include "base/pipeline.h"
#include "base/progress.h"

#define MIN_ARENA_BYTES (64 << 10)
#define MAX_ARENA_BYTES (UINT64_C(1) << 31)
#define MIN_HALVED_BYTES (4 * MIN_ARENA_BYTES)
#define MIN_HUGE_BYTES (32 << 20)
#define SMALL_PAGES_BYTES (2 << 20)
#define WRITE_BYTES (256 << 10)
#define MIN_WINDOW_BYTES (2 * SORTER_MAX_RECORD_BYTES)
#define MAX_WINDOW_BYTES (256 << 10)
#define PROGRESS_RECORDS 4096
#define INSERTION_SORT_BELOW 12

/* In a run, each is followed by its data. */
struct entry {
    struct sort_key key;
    uint32_t offset; /* in the arena */
    uint32_t size_bytes;
};

struct run {
    int64_t start, end, offset; /* in the file */
    char *window;
    size_t at, filled;
};

/* It holds data from its start and entries from its end. The gap between them is kept large enough
 * for the half copy that sorting needs. */
struct arena {
    char *start;
    size_t size_bytes, data_bytes, count;
};

struct sorter {
    struct path directory;
    char *memory;
    size_t memory_bytes;
    struct arena arena; /* all of the memory, or with a pipeline one half */

    /* From the first spill on, a second thread writes one half while the other is filled. */
    struct pipeline *pipeline;
    struct arena spilled;
    bool is_spilling;
    int spill_failure; /* an errno */

    int64_t added, given; /* the latter since the last rewinding */
    bool reading;
    size_t next; /* when nothing was spilled */

    int fd;
    int64_t file_bytes;
    ARRAY(struct run) runs;
    size_t window_bytes;
    char *windows;
    struct run **heap; /* the runs that have records left, smallest first */
    size_t heap_count;
    bool top_was_given;
};

static inline bool precedes(const struct sort_key *a, const struct sort_key *b)
{
    if (a->part[0] != b->part[0])
        return a->part[0] < b->part[0];
    return a->part[1] != b->part[1] ? a->part[1] < b->part[1] : a->part[2] < b->part[2];
}

static size_t padded(size_t size_bytes)
{
    return (size_bytes + 7) & ~(size_t)7;
}

static struct entry *entries_of(const struct arena *arena)
{
    return (struct entry *)(arena->start + arena->size_bytes) - arena->count;
}

struct sorter *sorter_create(const struct sort_budget *budget, int percent)
{
    struct sorter *sorter = calloc(1, sizeof(*sorter));

    if (!sorter)
        return NULL;
    sorter->directory = path_format("%s", budget->directory);
    sorter->fd = -1;
    size_t size_bytes =
        padded(CLAMP(budget->bytes / 100 * (size_t)percent, MIN_ARENA_BYTES, MAX_ARENA_BYTES));

    /* Mapped, so that it costs only what is touched and all of it returns to the system. */
    sorter->memory = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (sorter->memory == MAP_FAILED) {
        free(sorter);
        return NULL;
    }
    /* This saves most page faults. A small trace touches only the two ends. */
    if (size_bytes >= MIN_HUGE_BYTES)
        madvise(sorter->memory + SMALL_PAGES_BYTES, size_bytes - 2 * (size_t)SMALL_PAGES_BYTES,
                MADV_HUGEPAGE);
    sorter->memory_bytes = size_bytes;
    sorter->arena = (struct arena){sorter->memory, .size_bytes = size_bytes};
    return sorter;
}

static void free_memory(struct sorter *sorter)
{
    pipeline_destroy(sorter->pipeline);
    sorter->pipeline = NULL;
    if (sorter->memory)
        munmap(sorter->memory, sorter->memory_bytes);
    sorter->memory = NULL;
}

void sorter_destroy(struct sorter *sorter)
{
    if (!sorter)
        return;
    free_memory(sorter);
    if (sorter->fd >= 0)
        close(sorter->fd);
    free(sorter->runs.items);
    free(sorter->windows);
    free(sorter->heap);
    free(sorter);
}

static void insertion_sort(struct entry *entries, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        struct entry moving = entries[i];
        size_t at = i;

        for (; at && precedes(&moving.key, &entries[at - 1].key); at--)
            entries[at] = entries[at - 1];
        entries[at] = moving;
    }
}

/* A merge sort, since traces come nearly sorted and halves that are in order cost one comparison.
 */
static void merge_sort(struct entry *entries, size_t count, struct entry *spare)
{
    size_t half = count / 2;

    if (count < INSERTION_SORT_BELOW) {
        insertion_sort(entries, count);
        return;
    }
    merge_sort(entries, half, spare);
    merge_sort(entries + half, count - half, spare);
    if (!precedes(&entries[half].key, &entries[half - 1].key))
        return;

    const struct entry *left = spare, *right = entries + half, *end = entries + count;
    memcpy(spare, entries, half * sizeof(*entries));
    while (left < spare + half)
        *entries++ = right < end && precedes(&right->key, &left->key) ? *right++ : *left++;
}

static void sort_arena(const struct arena *arena)
{
    struct entry *entries = entries_of(arena);

    for (size_t i = 0; i < arena->count / 2; i++) {
        struct entry first = entries[i];

        entries[i] = entries[arena->count - 1 - i];
        entries[arena->count - 1 - i] = first;
    }
    merge_sort(entries, arena->count, (struct entry *)(arena->start + arena->data_bytes));
}

int sorter_spill_failure(const char *directory, struct error *err)
{
    int rc = error_system(err, "cannot use a temporary file in %s", directory);
    return error_set(err, rc, "%s; make room there, or allow more memory with --memory",
                     err->message);
}

static int open_file(struct sorter *sorter, struct error *err)
{
    sorter->fd = file_open_unnamed(sorter->directory.text);
    return sorter->fd < 0 ? sorter_spill_failure(sorter->directory.text, err) : 0;
}

/* Returns 0 or an errno. */
static int write_run(const struct arena *arena, int fd)
{
    struct buffer out = {0};
    int failure = 0;

    sort_arena(arena);
    for (size_t i = 0; i < arena->count && !failure; i++) {
        const struct entry *entry = &entries_of(arena)[i];

        buffer_add(&out, entry, sizeof(*entry));
        buffer_add(&out, arena->start + entry->offset, padded(entry->size_bytes));
        if (out.size < WRITE_BYTES && i + 1 < arena->count)
            continue;
        failure = out.failed ? ENOMEM : -file_write_all(fd, out.data, out.size);
        out.size = 0;
    }
    buffer_free(&out);
    return failure;
}

static void write_spilled(void *context, size_t job)
{
    struct sorter *sorter = context;

    (void)job;
    sorter->spill_failure = write_run(&sorter->spilled, sorter->fd);
}

static int finish_spill(struct sorter *sorter, struct error *err)
{
    if (sorter->is_spilling)
        pipeline_take(sorter->pipeline);
    sorter->is_spilling = false;
    if (!sorter->spill_failure)
        return 0;
    errno = sorter->spill_failure;
    return errno == ENOMEM ? error_no_memory(err)
                           : sorter_spill_failure(sorter->directory.text, err);
}

static void halve_if_threads_help(struct sorter *sorter)
{
    if (sorter->memory_bytes >= MIN_HALVED_BYTES && pipeline_threads() > 1 &&
        (sorter->pipeline = pipeline_create(2, write_spilled, sorter)))
        sorter->arena.size_bytes = sorter->memory_bytes / 16 * 8;
}

static int spill(struct sorter *sorter, struct error *err)
{
    struct arena *arena = &sorter->arena;
    size_t run_bytes = arena->count * sizeof(struct entry) + arena->data_bytes;
    struct run run = {.start = sorter->file_bytes, .end = sorter->file_bytes + (int64_t)run_bytes};
    int rc = sorter->fd < 0 ? open_file(sorter, err) : finish_spill(sorter, err);

    if (rc < 0)
        return rc;
    if (!ARRAY_PUSH(sorter->runs, run))
        return error_no_memory(err);
    sorter->file_bytes = run.end;
    sorter->spilled = *arena;
    arena->count = arena->data_bytes = 0;
    if (!sorter->pipeline) {
        write_spilled(sorter, 0);
        halve_if_threads_help(sorter);
        return finish_spill(sorter, err);
    }
    pipeline_add(sorter->pipeline);
    sorter->is_spilling = true;
    arena->start = sorter->memory + (arena->start == sorter->memory ? arena->size_bytes : 0);
    return 0;
}

int sorter_add(struct sorter *sorter, struct sort_key key, const void *data, size_t size_bytes,
               struct error *err)
{
    struct arena *arena = &sorter->arena;
    size_t entry_bytes = (arena->count + 1) * sizeof(struct entry);

    if (arena->data_bytes + padded(size_bytes) + entry_bytes + entry_bytes / 2 >
        arena->size_bytes) {
        int rc = spill(sorter, err);
        if (rc < 0)
            return rc;
    }
    sorter->added++;
    arena->count++;
    *entries_of(arena) = (struct entry){key, (uint32_t)arena->data_bytes, (uint32_t)size_bytes};
    memcpy(arena->start + arena->data_bytes, data, size_bytes);
    arena->data_bytes += padded(size_bytes);
    return 0;
}

int sorter_add_event(struct sorter *sorter, struct sort_key key, const struct event *event,
                     struct error *err)
{
    int64_t words[EVENT_MAX_WORDS];
    return sorter_add(sorter, key, words,
                      (size_t)(event_pack(event, words) - words) * sizeof(*words), err);
}

static const struct entry *head_of(const struct run *run)
{
    return (const struct entry *)(run->window + run->at);
}

/* Makes sure that the window holds the run's next record whole, if there is one. */
static int fill(struct sorter *sorter, struct run *run, struct error *err)
{
    size_t left = run->filled - run->at;

    if (left >= sizeof(struct entry) + SORTER_MAX_RECORD_BYTES || run->offset == run->end)
        return 0;
    size_t wanted = MIN(sorter->window_bytes - left, (size_t)(run->end - run->offset));

    memmove(run->window, run->window + run->at, left);
    if (file_read_at(sorter->fd, run->window + left, wanted, run->offset) != (ssize_t)wanted)
        return sorter_spill_failure(sorter->directory.text, err);
    run->offset += (int64_t)wanted;
    run->at = 0;
    run->filled = left + wanted;
    return 0;
}

static bool run_precedes(const struct run *a, const struct run *b)
{
    return a < b ? !precedes(&head_of(b)->key, &head_of(a)->key)
                 : precedes(&head_of(a)->key, &head_of(b)->key);
}

static void sift_down(struct sorter *sorter, size_t at)
{
    struct run **heap = sorter->heap;

    for (size_t child; (child = 2 * at + 1) < sorter->heap_count; at = child) {
        child += child + 1 < sorter->heap_count && run_precedes(heap[child + 1], heap[child]);
        if (!run_precedes(heap[child], heap[at]))
            break;
        struct run *parent = heap[at];
        heap[at] = heap[child];
        heap[child] = parent;
    }
}

static int finish_adding(struct sorter *sorter, struct error *err)
{
    sorter->reading = true;
    if (!sorter->runs.count) {
        sort_arena(&sorter->arena);
        return 0;
    }
    int rc = sorter->arena.count ? spill(sorter, err) : 0;
    size_t share = sorter->memory_bytes / sorter->runs.count;

    if (rc == 0)
        rc = finish_spill(sorter, err);
    free_memory(sorter);
    sorter->window_bytes = CLAMP(share, MIN_WINDOW_BYTES, MAX_WINDOW_BYTES) & ~(size_t)7;
    sorter->windows = malloc(sorter->runs.count * sorter->window_bytes);
    sorter->heap = calloc(sorter->runs.count, sizeof(struct run *));
    return rc < 0 || (sorter->windows && sorter->heap) ? rc : error_no_memory(err);
}

int sorter_rewind(struct sorter *sorter, struct error *err)
{
    int rc = sorter->reading ? 0 : finish_adding(sorter, err);

    sorter->next = sorter->heap_count = 0;
    sorter->top_was_given = false;
    sorter->given = 0;
    if (sorter->added >= PROGRESS_RECORDS)
        progress_begin_events(sorter, sorter->added);
    for (size_t i = 0; i < sorter->runs.count && rc == 0; i++) {
        struct run *run = &sorter->runs.items[i];

        run->window = sorter->windows + i * sorter->window_bytes;
        run->offset = run->start;
        run->at = run->filled = 0;
        sorter->heap[sorter->heap_count++] = run;
        rc = fill(sorter, run, err);
    }
    for (size_t i = sorter->heap_count / 2; i-- > 0 && rc == 0;)
        sift_down(sorter, i);
    return rc;
}

static int advance_top(struct sorter *sorter, struct error *err)
{
    struct run *run = sorter->heap[0];

    run->at += sizeof(struct entry) + padded(head_of(run)->size_bytes);
    int rc = fill(sorter, run, err);
    if (run->at == run->filled)
        sorter->heap[0] = sorter->heap[--sorter->heap_count];
    if (rc == 0)
        sift_down(sorter, 0);
    return rc;
}

int sorter_next(struct sorter *sorter, struct sorted_record *record, struct error *err)
{
    if (++sorter->given % PROGRESS_RECORDS == 0)
        progress_add_events(sorter, PROGRESS_RECORDS);
    if (!sorter->runs.count) {
        if (sorter->next == sorter->arena.count)
            return 0;
        const struct entry *entry = &entries_of(&sorter->arena)[sorter->next++];
        *record = (struct sorted_record){entry->key, sorter->arena.start + entry->offset,
                                         entry->size_bytes};
        return 1;
    }

    int rc = sorter->top_was_given ? advance_top(sorter, err) : 0;
    sorter->top_was_given = rc == 0 && sorter->heap_count;
    if (!sorter->top_was_given)
        return rc;
    const struct entry *entry = head_of(sorter->heap[0]);
    *record = (struct sorted_record){entry->key, entry + 1, entry->size_bytes};
    return 1;
}
