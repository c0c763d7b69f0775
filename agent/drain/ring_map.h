/* Maps a ring's file into the node agent. The job could truncate that file, so a SIGBUS handler
 * makes the missing pages read as zeroes. Use all maps from one thread. */
#ifndef AGENT_DRAIN_RING_MAP_H
#define AGENT_DRAIN_RING_MAP_H

#include "agent/probe/ring.h"
#include "base/error.h"

/* An open map is on the signal handler's list, so it must not be moved. */
struct ring_map {
    int fd;
    struct ring_header *header;
    struct ring_header opened; /* a copy, whose sizes have been checked */
    struct ring_map *next;
};

/* Checks the header and maps the file. Takes over the descriptor; `path` is only for messages. With
 * `is_copy` the mapping is private, so the file never changes. Close the map even if this fails. */
int ring_map_open(struct ring_map *map, int fd, const char *path, bool is_copy, struct error *err);
void ring_map_close(struct ring_map *map);

static inline const char *ring_map_names(const struct ring_map *map)
{
    return (const char *)map->header + ring_names_offset(map->opened.chunk_count);
}

static inline const char *ring_map_bytes(const struct ring_map *map, uint32_t chunk)
{
    return ring_map_names(map) + map->opened.names_bytes + (size_t)chunk * RING_CHUNK_BYTES;
}

#endif
