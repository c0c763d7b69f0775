/* The first part of a key is a track, a rank or a group, and the rest rises nearly in the order of
 * adding. So one pass distributes the entries into buckets by the first part, and each bucket gets
 * a merge sort that does little work on what is already in order. */
#include "merge/sort/sorter_runs.h"

#include <stdlib.h>

#include "base/map.h"

#define INSERTION_SORT_BELOW 16

/* If the buckets would be smaller than this on average, they are not worth making. */
#define MIN_BUCKET_ENTRIES 16

struct key_bucket {
    uint64_t part;
    uint32_t count, number;
};

typedef ARRAY(struct key_bucket) bucket_list;

static void insertion_sort(struct sorter_entry *entries, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        if (!sort_key_precedes(&entries[i].key, &entries[i - 1].key))
            continue;
        struct sorter_entry moving = entries[i];
        size_t at = i;

        do
            entries[at] = entries[at - 1];
        while (--at && sort_key_precedes(&moving.key, &entries[at - 1].key));
        entries[at] = moving;
    }
}

/* Counts the entries before `end` that are greater than the key, by a galloping search from the
 * end. The last entry must be one of them. */
static size_t count_following(const struct sorter_entry *end, size_t count,
                              const struct sort_key *key)
{
    size_t low = 1, high = 2;

    for (; high <= count && sort_key_precedes(key, &(end - high)->key); high *= 2)
        low = high;
    for (high = MIN(high, count + 1); high - low > 1;) {
        size_t middle = (low + high) / 2;

        *(sort_key_precedes(key, &(end - middle)->key) ? &low : &high) = middle;
    }
    return low;
}

static void merge_sort(struct sorter_entry *entries, size_t count, struct sorter_entry *spare)
{
    size_t half = count / 2;

    if (count < INSERTION_SORT_BELOW) {
        insertion_sort(entries, count);
        return;
    }
    merge_sort(entries, half, spare);
    merge_sort(entries + half, count - half, spare);
    if (!sort_key_precedes(&entries[half].key, &entries[half - 1].key))
        return;

    size_t moved = count_following(entries + half, half, &entries[half].key);
    const struct sorter_entry *left = spare, *right = entries + half, *end = entries + count;
    struct sorter_entry *out = entries + half - moved;

    memcpy(spare, out, moved * sizeof(*out));
    while (left < spare + moved && right < end)
        *out++ = sort_key_precedes(&right->key, &left->key) ? *right++ : *left++;
    memcpy(out, left, (size_t)(spare + moved - left) * sizeof(*out));
}

/* Gives each entry its bucket. Returns false if there would be too many, or when out of memory. */
static bool find_buckets(struct sorter_entry *entries, size_t count, bucket_list *buckets)
{
    size_t limit = MIN(count / MIN_BUCKET_ENTRIES, UINT16_MAX), done = 0;
    struct map numbers = {0};

    while (done < count) {
        uint64_t part = entries[done].key.part[0];
        struct map_slot *slot = map_insert(&numbers, part);
        struct key_bucket added = {part, 0, (uint32_t)buckets->count};
        size_t first = done;

        if (slot && !slot->number && buckets->count < limit && ARRAY_PUSH(*buckets, added))
            slot->number = buckets->count;
        if (!slot || !slot->number || !buckets->items)
            break;
        for (; done < count && entries[done].key.part[0] == part; done++)
            entries[done].bucket = (uint16_t)(slot->number - 1);
        buckets->items[slot->number - 1].count += (uint32_t)(done - first);
    }
    map_free(&numbers);
    return done == count;
}

static int compare_parts(const void *left, const void *right)
{
    return COMPARE(((const struct key_bucket *)left)->part,
                   ((const struct key_bucket *)right)->part);
}

/* Returns false when out of memory. */
static bool sort_buckets(struct sorter_entry *newest_first, size_t count, bucket_list *buckets,
                         struct sorter_entry *sorted)
{
    uint32_t *places = calloc(buckets->count + 1, sizeof(*places)), place = 0;

    if (!places)
        return false;
    ARRAY_SORT(*buckets, compare_parts);
    for (size_t i = 0; i < buckets->count; place += buckets->items[i++].count)
        places[buckets->items[i].number] = place;
    for (size_t i = count; i-- > 0;)
        sorted[places[newest_first[i].bucket]++] = newest_first[i];
    for (size_t i = 0; i < buckets->count; sorted += buckets->items[i++].count)
        merge_sort(sorted, buckets->items[i].count, newest_first);
    free(places);
    return true;
}

void sorter_entries_sort(struct sorter_entry *newest_first, size_t count,
                         struct sorter_entry *sorted)
{
    bucket_list buckets = {0};

    if (!find_buckets(newest_first, count, &buckets) ||
        !sort_buckets(newest_first, count, &buckets, sorted)) {
        for (size_t i = 0; i < count; i++)
            sorted[i] = newest_first[count - 1 - i];
        merge_sort(sorted, count, newest_first);
    }
    free(buckets.items);
}
