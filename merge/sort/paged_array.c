#include "merge/sort/paged_array.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/array.h"
#include "base/file.h"

#define MIN_PAGE_BYTES 1024
#define MAX_PAGE_BYTES (64 << 10)
#define NO_PAGE SIZE_MAX

static size_t page_bytes(const struct paged_array *paged)
{
    return paged->item_bytes << paged->shift;
}

struct paged_array *paged_array_create(struct pager *pager, int percent, size_t item_bytes,
                                       size_t places)
{
    size_t share = pager->budget->bytes / 100 * (size_t)percent, least_frames = 2 * places + 2;
    size_t most_bytes = CLAMP(share / least_frames, MIN_PAGE_BYTES, MAX_PAGE_BYTES);
    struct paged_array *paged = calloc(1, sizeof(*paged));

    if (!paged)
        return NULL;
    *paged =
        (struct paged_array){.item_bytes = item_bytes, .page = NO_PAGE, .pager = pager, .fd = -1};
    while (2 * page_bytes(paged) <= most_bytes)
        paged->shift++;
    paged->frame_count = MAX(MIN(share, (size_t)INT32_MAX) / page_bytes(paged), least_frames);
    /* Memory that is never touched costs nothing. */
    paged->memory = malloc(paged->frame_count * page_bytes(paged));
    paged->frames = calloc(paged->frame_count, sizeof(*paged->frames));
    if (paged->memory && paged->frames)
        return paged;
    paged_array_destroy(paged);
    return NULL;
}

void paged_array_destroy(struct paged_array *paged)
{
    if (!paged)
        return;
    if (paged->fd >= 0)
        close(paged->fd);
    map_free(&paged->frame_by_page);
    free(paged->memory);
    free(paged->frames);
    free(paged);
}

static void fail(struct paged_array *paged, int failure)
{
    paged->pager->failure = paged->pager->failure ? paged->pager->failure : failure;
}

static void choose_frame(struct paged_array *paged, size_t number)
{
    paged->frame = &paged->frames[number];
    paged->bytes = paged->memory + number * page_bytes(paged);
}

static void write_frame(struct paged_array *paged)
{
    off_t offset = (off_t)(paged->frame->page * page_bytes(paged));

    if (paged->fd < 0)
        paged->fd = file_open_unnamed(paged->pager->budget->directory);
    if (paged->fd < 0 || lseek(paged->fd, offset, SEEK_SET) < 0 ||
        file_write_all(paged->fd, paged->bytes, page_bytes(paged)) < 0)
        fail(paged, errno);
    paged->file_pages = MAX(paged->file_pages, paged->frame->page + 1);
}

/* Evicts a page by the clock algorithm: the first that has not been used since the hand last passed
 * it. */
static size_t vacate_frame(struct paged_array *paged)
{
    for (; paged->frames[paged->hand].was_used;
         paged->hand = (paged->hand + 1) % paged->frame_count)
        paged->frames[paged->hand].was_used = false;
    size_t number = paged->hand;

    paged->hand = (number + 1) % paged->frame_count;
    choose_frame(paged, number);
    if (paged->frame->is_changed && !paged->pager->failure)
        write_frame(paged);
    map_delete(&paged->frame_by_page, paged->frame->page);
    return number;
}

static void load(struct paged_array *paged, size_t page)
{
    size_t number =
        paged->frames_taken < paged->frame_count ? paged->frames_taken++ : vacate_frame(paged);
    size_t size = page_bytes(paged);

    if (!map_set(&paged->frame_by_page, page, number))
        fail(paged, ENOMEM);
    choose_frame(paged, number);
    *paged->frame = (struct paged_array_frame){.page = page};
    if (page < paged->file_pages && !paged->pager->failure &&
        file_read_at(paged->fd, paged->bytes, size, (int64_t)(page * size)) != (ssize_t)size)
        fail(paged, EIO);
    if (page >= paged->file_pages || paged->pager->failure)
        memset(paged->bytes, 0, size);
}

void paged_array_turn(struct paged_array *paged, size_t page)
{
    const struct map_slot *slot = map_find(&paged->frame_by_page, page);

    if (slot)
        choose_frame(paged, slot->number);
    else
        load(paged, page);
    paged->frame->was_used = true;
    paged->page = page;
}

size_t paged_array_count_up_to(struct paged_array *paged, size_t first, size_t count, size_t guess,
                               const void *wanted, int (*compare)(const void *, const void *))
{
    size_t low = MIN(guess, count), high = low;

    for (size_t reach = 1; low && compare(paged_array_get(paged, first + low - 1), wanted) > 0;
         reach *= 2) {
        high = low - 1;
        low -= MIN(reach, low);
    }
    for (size_t reach = 1;
         high < count && compare(paged_array_get(paged, first + high), wanted) <= 0; reach *= 2) {
        low = high + 1;
        high = MIN(high + reach, count);
    }
    while (low < high) {
        size_t half = (low + high) / 2;

        if (compare(paged_array_get(paged, first + half), wanted) <= 0)
            low = half + 1;
        else
            high = half;
    }
    return low;
}
