#include "base/hash.h"

#include <fcntl.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

/* Inlined, so that the probe needs no library but libc. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/clock.h"

uint64_t hash_bytes(const void *bytes, size_t size_bytes)
{
    return XXH3_64bits(bytes, size_bytes);
}

uint64_t hash_string(const char *string)
{
    return hash_bytes(string, strlen(string));
}

uint64_t hash_pair(uint64_t first, uint64_t second)
{
    const uint64_t both[] = {first, second};
    return XXH3_64bits(both, sizeof(both));
}

uint64_t hash_random(void)
{
    uint64_t value = 0;

    if (getrandom(&value, sizeof(value), 0) != sizeof(value)) {
        /* Some container sandboxes forbid the system call but offer the device. */
        int fd = open("/dev/urandom", O_RDONLY | O_CLOEXEC);

        if (fd < 0 || read(fd, &value, sizeof(value)) != sizeof(value))
            value = hash_pair((uint64_t)clock_now_ns(), (uint64_t)getpid());
        if (fd >= 0)
            close(fd);
    }
    return value ? value : 1;
}
