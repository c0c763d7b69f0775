/* Runs are delta-coded, because neighbouring records are much alike, and writing bytes costs more
 * than coding them. A record is its size, and then each 64-bit word of its key and data as the
 * zigzag difference from the same word of the previous record. Words go in pairs: one byte with two
 * lengths from 0 to 8, and then that many bytes of each difference. */
#include "merge/sort/sorter_runs.h"

#include <endian.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/cpu.h"
#include "base/file.h"

#define KEY_WORDS (sizeof(struct sort_key) / sizeof(uint64_t))
#define WRITE_BYTES (256 << 10)
#define MAX_WINDOW_BYTES (64 << 10)

/* The current record of a run. Words are decoded in pairs, so `data` may have one to spare. */
struct sorter_head {
    struct sorter_run *run;
    size_t size_bytes;
    struct sort_key key;
    uint64_t data[];
};

struct sorter_run {
    uint8_t *window, *at, *filled;
    int64_t start, end, offset; /* in the file */
};

static size_t words_of(size_t size_bytes)
{
    return (size_bytes + 7) / 8;
}

static size_t head_bytes(size_t record_bytes)
{
    return sizeof(struct sorter_head) + 8 * (words_of(record_bytes) | 1);
}

/* Includes the 8 bytes past the record's end that coding may touch. */
static size_t max_coded_bytes(size_t record_bytes)
{
    return sizeof(uint16_t) + (KEY_WORDS + (words_of(record_bytes) | 1)) / 2 * 17 + 8;
}

void sorter_runs_free(struct sorter_runs *runs)
{
    if (runs->fd >= 0)
        close(runs->fd);
    free(runs->all.items);
    free(runs->memory);
    free(runs->heap);
}

static inline unsigned put_word(uint8_t *at, uint64_t word, uint64_t *before)
{
    uint64_t step = word - *before, folded = step << 1 ^ (uint64_t)((int64_t)step >> 63);
    uint64_t bytes = htole64(folded);

    *before = word;
    memcpy(at, &bytes, sizeof(bytes));
    return (unsigned)(71 - (folded ? __builtin_clzll(folded) : 64)) / 8;
}

static inline uint8_t *put_pair(uint8_t *at, uint64_t first, uint64_t second, uint64_t *before)
{
    unsigned first_bytes = put_word(at + 1, first, before);
    unsigned second_bytes = put_word(at + 1 + first_bytes, second, before + 1);

    *at = (uint8_t)(first_bytes | second_bytes << 4);
    return at + 1 + first_bytes + second_bytes;
}

static uint8_t *put_record(uint8_t *at, const struct sorter_entry *entry, const uint64_t *data,
                           uint64_t *before)
{
    size_t words = words_of(entry->size_bytes);

    at = mempcpy(at, &entry->size_bytes, sizeof(uint16_t));
    at = put_pair(at, entry->key.part[0], entry->key.part[1], before);
    at = put_pair(at, entry->key.part[2], words ? data[0] : before[KEY_WORDS], before + 2);
    before += KEY_WORDS;
    for (size_t i = 1; i < words; i += 2)
        at = put_pair(at, data[i], i + 1 < words ? data[i + 1] : before[i + 1], before + i);
    return at;
}

static int add_run(struct sorter_runs *runs, const struct sorter_entry *sorted, size_t count,
                   const char *data)
{
    uint64_t before[KEY_WORDS + SORTER_MAX_RECORD_BYTES / 8 + 1] = {0};
    uint8_t *out = malloc(WRITE_BYTES + max_coded_bytes(SORTER_MAX_RECORD_BYTES)), *at = out;
    struct sorter_run run = {.start = runs->file_bytes, .end = runs->file_bytes};
    size_t max_bytes = runs->max_record_bytes;
    int failure = out ? 0 : ENOMEM;

    for (size_t i = 0; i < count && !failure; i++) {
        __builtin_prefetch(data + sorted[MIN(i + 16, count - 1)].offset);
        at = put_record(at, &sorted[i], (const uint64_t *)(data + sorted[i].offset), before);
        max_bytes = MAX(max_bytes, sorted[i].size_bytes);
        if (at - out < WRITE_BYTES && i + 1 < count)
            continue;
        failure = -file_write_all(runs->fd, out, (size_t)(at - out));
        run.end += at - out;
        at = out;
    }
    free(out);
    runs->max_record_bytes = max_bytes;
    runs->file_bytes = run.end;
    return failure || ARRAY_PUSH(runs->all, run) ? failure : ENOMEM;
}

CPU_MODERN static int add_run_modern(struct sorter_runs *runs, const struct sorter_entry *sorted,
                                     size_t count, const char *data)
{
    return add_run(runs, sorted, count, data);
}

int sorter_runs_add(struct sorter_runs *runs, const struct sorter_entry *sorted, size_t count,
                    const char *data)
{
    return (cpu_is_modern() ? add_run_modern : add_run)(runs, sorted, count, data);
}

static inline const uint8_t *take_word(const uint8_t *at, unsigned size_bytes, uint64_t *word)
{
    static const uint64_t masks[16] = {0,          0xff,         0xffff,         0xffffff,
                                       0xffffffff, 0xffffffffff, 0xffffffffffff, 0xffffffffffffff,
                                       UINT64_MAX};
    uint64_t folded;

    memcpy(&folded, at, sizeof(folded));
    folded = le64toh(folded) & masks[size_bytes];
    *word += folded >> 1 ^ -(folded & 1);
    return at + size_bytes;
}

static inline const uint8_t *take_pair(const uint8_t *at, uint64_t *first, uint64_t *second)
{
    return take_word(take_word(at + 1, *at & 15, first), *at >> 4, second);
}

static inline void take_record(struct sorter_head *head)
{
    struct sorter_run *run = head->run;
    uint64_t *key = head->key.part, *data = head->data;
    uint16_t size_bytes;

    memcpy(&size_bytes, run->at, sizeof(size_bytes));
    const uint8_t *at = take_pair(take_pair(run->at + 2, key, key + 1), key + 2, data);

    for (size_t i = 1; i < words_of(size_bytes); i += 2)
        at = take_pair(at, data + i, data + i + 1);
    head->size_bytes = size_bytes;
    run->at += at - run->at;
}

/* Refills the run's window if need be, so that it holds the whole next record. */
static inline int fill(const struct sorter_runs *runs, struct sorter_run *run)
{
    size_t left = (size_t)(run->filled - run->at);

    if (left >= max_coded_bytes(runs->max_record_bytes) || run->offset == run->end)
        return 0;
    size_t wanted = MIN(runs->window_bytes - 8 - left, (size_t)(run->end - run->offset));

    memmove(run->window, run->at, left);
    ssize_t got = file_read_at(runs->fd, run->window + left, wanted, run->offset);

    run->offset += (int64_t)wanted;
    run->at = run->window;
    run->filled = run->window + left + wanted;
    if (got < 0)
        return (int)-got;
    return got == (ssize_t)wanted ? 0 : EIO;
}

/* Heads lie in memory in the order of their runs, so comparing addresses keeps the sort stable. */
static inline bool precedes(const struct sorter_head *a, const struct sorter_head *b)
{
    return a < b ? !sort_key_precedes(&b->key, &a->key) : sort_key_precedes(&a->key, &b->key);
}

static void sift_down(struct sorter_runs *runs, size_t at)
{
    struct sorter_head **heap = runs->heap, *moving = heap[at];

    for (size_t child; (child = 2 * at + 1) < runs->heap_count; at = child) {
        child += child + 1 < runs->heap_count && precedes(heap[child + 1], heap[child]);
        if (!precedes(heap[child], moving))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

static void take_top(struct sorter_runs *runs)
{
    runs->first = runs->heap[0];
    runs->heap[0] = runs->heap[--runs->heap_count];
    sift_down(runs, 0);
}

static int share_memory(struct sorter_runs *runs, size_t memory_bytes)
{
    size_t least_bytes = 4 * max_coded_bytes(runs->max_record_bytes);

    runs->window_bytes = CLAMP(memory_bytes / runs->all.count, least_bytes, MAX_WINDOW_BYTES) & ~7U;
    runs->memory = calloc(runs->all.count, head_bytes(runs->max_record_bytes) + runs->window_bytes);
    runs->heap = calloc(runs->all.count, sizeof(struct sorter_head *));
    return runs->memory && runs->heap ? 0 : ENOMEM;
}

int sorter_runs_rewind(struct sorter_runs *runs, size_t memory_bytes)
{
    size_t each_bytes = head_bytes(runs->max_record_bytes), count = runs->all.count;
    int failure = runs->memory && runs->heap ? 0 : share_memory(runs, memory_bytes);

    runs->heap_count = 0;
    runs->first = NULL;
    for (size_t i = 0; i < count && !failure; i++) {
        struct sorter_run *run = &runs->all.items[i];
        struct sorter_head *head = memset(runs->memory + i * each_bytes, 0, each_bytes);

        head->run = run;
        run->window = (uint8_t *)runs->memory + count * each_bytes + i * runs->window_bytes;
        run->at = run->filled = run->window;
        run->offset = run->start;
        runs->heap[runs->heap_count++] = head;
        if (!(failure = fill(runs, run)))
            take_record(head);
    }
    for (size_t i = runs->heap_count / 2; i-- > 0 && !failure;)
        sift_down(runs, i);
    return failure;
}

int sorter_runs_next(struct sorter_runs *runs, struct sorted_record *record)
{
    struct sorter_head *head = runs->first;
    int failure = head ? fill(runs, head->run) : 0;

    if (failure)
        return failure;
    if (!head || head->run->at == head->run->filled) {
        take_top(runs);
    } else {
        take_record(head);
        if (runs->heap_count && precedes(runs->heap[0], head)) {
            runs->first = runs->heap[0];
            runs->heap[0] = head;
            sift_down(runs, 0);
        }
    }
    /* Copy the key word by word, as it was just stored. A vector load would stall on those
     * stores. */
    head = runs->first;
    *record = (struct sorted_record){
        {{head->key.part[0], head->key.part[1], head->key.part[2]}}, head->data, head->size_bytes};
    return 0;
}
