#include "agent/rings.h"

#include <dirent.h>
#include <stdlib.h>

#include "agent/probe/ring.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"

void rings_free(struct rings *rings)
{
    for (size_t i = 0; i < rings->open.count; i++)
        ring_reader_close(rings->open.items[i].reader);
    free(rings->open.items);
    map_free(&rings->known);
}

static void open_ring(struct rings *rings, const char *name)
{
    struct named_ring ring = {.name_hash = hash_string(name)};
    struct error err;

    if (map_find(&rings->known, ring.name_hash) || !ARRAY_RESERVE(rings->open, 1) ||
        !map_insert(&rings->known, ring.name_hash))
        return;
    if (ring_reader_open(path_format("%s/%s", rings->directory, name).text, rings->on_note,
                         rings->context, &ring.reader, &err) == 0) {
        rings->open.items[rings->open.count++] = ring;
        return;
    }
    error_format(&err, "a process is not traced: %s", err.message);
    rings->on_note(rings->context, 0, err.message);
}

static void discover(struct rings *rings)
{
    DIR *listing = opendir(rings->directory);

    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (text_ends_with(entry->d_name, RING_SUFFIX))
            open_ring(rings, entry->d_name);
    }
    closedir(listing);
}

bool rings_drain(struct rings *rings, struct draft_batch *draft)
{
    discover(rings);
    for (size_t i = 0; i < rings->open.count; i++) {
        size_t at = (rings->first + i) % rings->open.count;

        if (ring_reader_drain(rings->open.items[at].reader, draft)) {
            rings->first = at + 1;
            return true;
        }
    }
    return false;
}

bool rings_are_live(const struct rings *rings)
{
    for (size_t i = 0; i < rings->open.count; i++) {
        if (!ring_reader_is_spent(rings->open.items[i].reader))
            return true;
    }
    return false;
}

void rings_abandon(struct rings *rings)
{
    for (size_t i = 0; i < rings->open.count; i++)
        ring_reader_abandon(rings->open.items[i].reader);
}

void rings_retire(struct rings *rings)
{
    size_t kept = 0;

    for (size_t i = 0; i < rings->open.count; i++) {
        struct named_ring ring = rings->open.items[i];

        if (!ring_reader_is_spent(ring.reader)) {
            rings->open.items[kept++] = ring;
            continue;
        }
        ring_reader_close(ring.reader);
        map_remove(&rings->known, map_find(&rings->known, ring.name_hash));
    }
    rings->open.count = kept;
}
