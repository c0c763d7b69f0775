#include "agent/probe/python/own_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define PAGE_BYTES 4096

static struct {
    pid_t pid;
    int fd; /* of /proc/self/mem, or -1 to use process_vm_readv() */
    struct stat identity;
    uintptr_t page_address; /* 0 if `page` holds nothing */
    char page[PAGE_BYTES];
} memory = {.fd = -1};

static bool may_have_seccomp_filter(void)
{
    FILE *status = fopen("/proc/thread-self/status", "re");
    bool has_none = false;
    char line[128];

    if (!status)
        return true;
    while (!has_none && fgets(line, sizeof(line), status))
        has_none = !strcmp(line, "Seccomp:\t0\n");
    fclose(status);
    return !has_none;
}

/* process_vm_readv() is faster and needs no descriptor, but a seccomp filter may kill the process
 * for it, and a filter that was inherited cannot be inspected. */
int own_memory_open(void)
{
    char byte = 0;

    memory.pid = getpid();
    if (!may_have_seccomp_filter() && own_memory_read((uintptr_t)&memory, &byte, 1))
        return 0;
    memory.fd = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
    return memory.fd < 0 || fstat(memory.fd, &memory.identity) < 0 ? -errno : 0;
}

bool own_memory_is_open(void)
{
    struct stat now;

    return memory.fd < 0 || (fstat(memory.fd, &now) == 0 && now.st_dev == memory.identity.st_dev &&
                             now.st_ino == memory.identity.st_ino);
}

void own_memory_close(void)
{
    if (memory.fd >= 0 && own_memory_is_open())
        close(memory.fd);
    memory.fd = -1;
}

bool own_memory_read(uintptr_t address, void *out, size_t size_bytes)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    struct iovec from = {(void *)address, size_bytes}, to = {out, size_bytes};

    if (memory.fd >= 0)
        return pread(memory.fd, out, size_bytes, (off_t)address) == (ssize_t)size_bytes;
    return process_vm_readv(memory.pid, &to, 1, &from, 1, 0) == (ssize_t)size_bytes;
}

bool own_memory_read_cached(uintptr_t address, void *out, size_t size_bytes)
{
    uintptr_t offset = address % PAGE_BYTES, page_address = address - offset;

    if (offset + size_bytes > PAGE_BYTES || !page_address)
        return own_memory_read(address, out, size_bytes);
    if (page_address != memory.page_address) {
        memory.page_address = 0;
        if (!own_memory_read(page_address, memory.page, PAGE_BYTES))
            return false;
        memory.page_address = page_address;
    }
    memcpy(out, memory.page + offset, size_bytes);
    return true;
}

void own_memory_drop_cache(void)
{
    memory.page_address = 0;
}
