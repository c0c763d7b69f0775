#include "agent/probe/labels.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "agent/probe/recorder.h"
#include "base/hash.h"

#define BUCKETS 16384

/* What malloc() adds to an entry, about. */
#define MALLOC_OVERHEAD_BYTES 16

struct entry {
    struct label label;
    struct entry *next;
    uint64_t hash;
    char text[];
};

/* An entry is only ever added at a list's head, so the table is whole whenever a process forks. */
static _Atomic(struct entry *) buckets[BUCKETS];

static struct entry *find(struct entry *entry, uint64_t hash)
{
    while (entry && entry->hash != hash)
        entry = entry->next;
    return entry;
}

static struct entry *make_entry(const char *text, size_t size, struct label_quota *quota)
{
    size_t bytes = sizeof(struct entry) + size + 1;
    int saved_errno = errno;

    /* Relaxed: threads that pass together overdraw it by one entry each. */
    if (atomic_load_explicit(&quota->used_bytes, memory_order_relaxed) >= quota->limit_bytes ||
        recorder_is_off())
        return NULL;
    struct entry *entry = calloc(1, bytes);

    errno = saved_errno;
    if (!entry)
        return NULL;
    atomic_fetch_add_explicit(&quota->used_bytes, bytes + MALLOC_OVERHEAD_BYTES,
                              memory_order_relaxed);
    entry->label.text = memcpy(entry->text, text, size);
    entry->label.lasting = true;
    return entry;
}

struct label *label_intern(const char *text, struct label_quota *quota)
{
    size_t size = strnlen(text, RING_MAX_TEXT_BYTES);
    uint64_t hash = hash_bytes(text, size);
    _Atomic(struct entry *) *bucket = &buckets[hash % BUCKETS];
    /* Acquire, here and in the exchange: pairs with the exchange that published the entry. */
    struct entry *head = atomic_load_explicit(bucket, memory_order_acquire);
    struct entry *known, *added = NULL;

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
