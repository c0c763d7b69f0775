#include "agent/probe/nvtx/strings.h"

#include <string.h>
#include <sys/mman.h>

#include "agent/probe/recorder.h"

#define LASTING_BYTES (4 << 20)
#define RECENT_BYTES (2 << 20)

/* Set in the handle of a recent string, whose other bits are its position. Labels are aligned. */
#define IS_RECENT 1

/* A circular buffer of terminated strings. A position counts all bytes ever written. Everything is
 * relaxed, since the program itself orders a handle's use after its registration. */
static _Atomic(_Atomic char *) recent;
static _Atomic uintptr_t next_position;

/* Few programs need it, so the others are spared its address space. NULL if there is none. */
static _Atomic char *map_recent(void)
{
    _Atomic char *buffer = LOAD_RELAXED(recent);
    KEEP_ERRNO;

    if (buffer || recorder_is_off())
        return buffer;
    void *mapping =
        mmap(NULL, RECENT_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (mapping != MAP_FAILED && !atomic_compare_exchange_strong(&recent, &buffer, mapping))
        munmap(mapping, RECENT_BYTES);
    return LOAD_RELAXED(recent);
}

uintptr_t nvtx_string_register(const char *text)
{
    static struct label_quota quota = {.limit_bytes = LASTING_BYTES};
    static struct label no_memory = LABEL_LASTING("registered string (out of memory)");
    struct label *label = label_intern(text, &quota);

    if (label)
        return (uintptr_t)label;
    _Atomic char *buffer = map_recent();

    if (!buffer)
        return (uintptr_t)&no_memory;
    size_t size = strnlen(text, NVTX_TEXT_BYTES - 1);
    uintptr_t position = ADD_RELAXED(next_position, size + 1);

    for (size_t i = 0; i <= size; i++)
        STORE_RELAXED(buffer[(position + i) % RECENT_BYTES], i < size ? text[i] : 0);
    return position << 1 | IS_RECENT;
}

struct label *nvtx_string_find(uintptr_t handle, char text[NVTX_TEXT_BYTES])
{
    static struct label forgotten = LABEL_LASTING("registered string (forgotten)");

    if (!(handle & IS_RECENT))
        return (struct label *)handle; /* NOLINT(performance-no-int-to-ptr) */
    _Atomic char *buffer = LOAD_RELAXED(recent);
    uintptr_t position = handle >> 1;
    size_t size = 0;

    while (size < NVTX_TEXT_BYTES - 1 &&
           (text[size] = LOAD_RELAXED(buffer[(position + size) % RECENT_BYTES])))
        size++;
    text[size] = '\0';
    /* Asked after the copy, which another thread may have been overwriting. */
    if (atomic_load(&next_position) - position <= RECENT_BYTES)
        return NULL;
    NOTE_ONCE("some NVTX ranges lack their names: of the strings that a process registers, "
              "only the first %d MiB and the last %d MiB are kept; pass texts that change "
              "without registering them",
              LASTING_BYTES >> 20, RECENT_BYTES >> 20);
    return &forgotten;
}
