#include "agent/probe/labels.h"

#include <stdlib.h>
#include <string.h>

#include "agent/probe/recorder.h"
#include "base/hash.h"

#define BUCKETS 16384

/* Roughly what malloc() adds to each entry. */
#define MALLOC_OVERHEAD_BYTES 16

struct label_entry {
    struct label label;
    struct label_entry *next;
    uint64_t hash;
    char text[];
};

/* Entries are only added, by one atomic write to a list's head, so a fork never leaves the child
 * with a half-updated table. */
static _Atomic(struct label_entry *) buckets[BUCKETS];

static struct label_entry *find(struct label_entry *entry, uint64_t hash)
{
    while (entry && entry->hash != hash)
        entry = entry->next;
    return entry;
}

static struct label_entry *make_entry(const char *text, size_t size, struct label_quota *quota)
{
    size_t bytes = sizeof(struct label_entry) + size + 1;
    KEEP_ERRNO;

    /* Threads that pass this test together exceed the quota by one entry each. */
    if (LOAD_RELAXED(quota->used_bytes) >= quota->limit_bytes || recorder_is_off())
        return NULL;
    struct label_entry *entry = calloc(1, bytes);

    if (!entry)
        return NULL;
    ADD_RELAXED(quota->used_bytes, bytes + MALLOC_OVERHEAD_BYTES);
    entry->label.text = memcpy(entry->text, text, size);
    entry->label.lasting = true;
    return entry;
}

struct label *label_intern(const char *text, struct label_quota *quota)
{
    size_t size = strnlen(text, RING_MAX_TEXT_BYTES);
    uint64_t hash = hash_bytes(text, size);
    _Atomic(struct label_entry *) *bucket = &buckets[hash % BUCKETS];
    /* Acquire, here and in the exchange: pairs with the exchange that published the entry. */
    struct label_entry *head = atomic_load_explicit(bucket, memory_order_acquire);
    struct label_entry *known, *added = NULL;

    while (!(known = find(head, hash))) {
        if (!added && !(added = make_entry(text, size, quota)))
            return NULL;
        added->hash = hash;
        added->next = head;
        if (atomic_compare_exchange_strong_explicit(bucket, &head, added, memory_order_acq_rel,
                                                    memory_order_acquire))
            return &added->label;
    }
    free(added);
    return &known->label;
}
