#include "agent/drain/ring_map.h"

#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/array.h"
#include "base/process/descriptor.h"

static struct ring_map *volatile open_maps;
static uintptr_t page_bytes;

static size_t size_of(const struct ring_map *map)
{
    return ring_file_bytes(map->opened.chunk_count, map->opened.names_bytes);
}

static void on_bus_error(int number, siginfo_t *info, void *unused)
{
    char *page = (char *)info->si_addr - (uintptr_t)info->si_addr % page_bytes;
    int saved_errno = errno;

    (void)unused;
    for (const struct ring_map *map = open_maps; map && info->si_code > 0; map = map->next) {
        if ((uintptr_t)page - (uintptr_t)map->header < size_of(map) &&
            mmap(page, page_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
                 -1, 0) != MAP_FAILED) {
            errno = saved_errno;
            return;
        }
    }
    signal(number, SIG_DFL);
    raise(number);
}

static void guard(struct ring_map *map)
{
    page_bytes = (uintptr_t)sysconf(_SC_PAGESIZE);
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO},
              NULL);
    map->next = open_maps;
    open_maps = map;
}

static int check_header(struct ring_map *map, const char *path, struct error *err)
{
    struct ring_header *header = &map->opened;
    struct stat status;

    if (fstat(map->fd, &status) < 0 || !S_ISREG(status.st_mode) ||
        file_read_at(map->fd, header, sizeof(*header), 0) != sizeof(*header) ||
        header->magic != RING_MAGIC)
        return error_set(err, -EBADMSG, "%s is not a ring", path);
    if (header->version != RING_VERSION)
        return error_set(
            err, -ENOTSUP,
            "%s has ring version %u, not %d; use the probe that came with this gpuagent", path,
            header->version, RING_VERSION);
    if (size_of(map) > (size_t)MIN(status.st_size, RING_MAX_BYTES) || header->names_bytes % 8)
        return error_set(err, -EBADMSG, "%s has a damaged header", path);
    header->program[sizeof(header->program) - 1] = '\0';
    return 0;
}

int ring_map_open(struct ring_map *map, int fd, const char *path, bool is_copy, struct error *err)
{
    *map = (struct ring_map){.fd = fd};
    int rc = check_header(map, path, err);

    if (rc < 0)
        return rc;
    void *mapping = mmap(NULL, size_of(map), PROT_READ | PROT_WRITE,
                         is_copy ? MAP_PRIVATE : MAP_SHARED, map->fd, 0);
    if (mapping == MAP_FAILED)
        return error_system(err, "cannot map %s", path);
    map->header = mapping;
    guard(map);
    return 0;
}

void ring_map_close(struct ring_map *map)
{
    for (struct ring_map *volatile *link = &open_maps; *link; link = &(*link)->next) {
        if (*link == map) {
            *link = map->next;
            munmap(map->header, size_of(map));
            break;
        }
    }
    descriptor_close(&map->fd);
}
