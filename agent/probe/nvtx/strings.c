#include "agent/probe/nvtx/strings.h"

#include <string.h>
#include <sys/mman.h>

#include "agent/probe/recorder.h"

#define LASTING_BYTES (4 << 20)
#define RECENT_BYTES (2 << 20)

/* Marks the handle of a string in the circular buffer; the other bits are its position. Any other
 * handle is a label's address, which is aligned. */
#define IS_RECENT 1

/* The circular buffer of terminated strings. A position counts all bytes ever written. All accesses
 * are relaxed, since the program itself must register a string before it uses the handle. */
static _Atomic(_Atomic char *) recent;
static _Atomic uintptr_t next_position;

/* Maps the buffer at its first use, since few programs need it. NULL if that fails. */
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
    /* Checked after the copy, because another thread may have overwritten the string meanwhile. */
    if (atomic_load(&next_position) - position <= RECENT_BYTES)
        return NULL;
    NOTE_ONCE("some NVTX ranges lack their names: of the strings that a process registers, "
              "only the first %d MiB and the last %d MiB are kept; pass texts that change "
              "without registering them",
              LASTING_BYTES >> 20, RECENT_BYTES >> 20);
    return &forgotten;
}
