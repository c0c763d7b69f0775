/* The layout of a ring: the shared-memory file through which one process hands its records to the
 * node agent.
 *
 *     header | one struct ring_chunk per chunk | name table | the chunks' bytes
 *
 * A thread claims the first free chunk and appends to it alone, publishing each record by advancing
 * `committed_bytes`. It seals the chunk when that is full or the thread ends. The agent reads up to
 * `committed_bytes` at any time, and frees a sealed chunk once all of it is in the spool. How far
 * that is, it notes in the ring, so that another agent can go on from there.
 *
 * The file is sparse, and even reading a hole of a tmpfs takes memory. So nobody looks at a chunk
 * that is not yet in use, or at bytes that no record has reached.
 *
 * The process holds an flock on the file through its mapping, so the lock can be taken exactly when
 * the process has ended or called exec. The file gets its name only once it is locked and filled
 * in. Only the agent removes it, but anything may empty shared memory. So the process also sends
 * the open file to its gpuagent (agent/launch/ring_holder.h), and a ring needs no name at all. */
#ifndef AGENT_PROBE_RING_H
#define AGENT_PROBE_RING_H

#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/model/job_identity.h"

#define RING_MAGIC UINT64_C(0x474e4952544c43) /* "CLTRING" */
#define RING_VERSION 1
#define RING_SUFFIX ".ring"

/* A link with this suffix is a warning from a process that may have no ring: its target is the
 * text, and its name begins with the process's `launch` in hexadecimal. */
#define RING_WARNING_SUFFIX ".warning"

#define RING_HEADER_BYTES 4096
#define RING_CHUNK_BYTES 32768
#define RING_MIN_BYTES (INT64_C(256) << 10)
#define RING_DEFAULT_BYTES (INT64_C(32) << 20)
#define RING_MAX_BYTES (INT64_C(1) << 30)

/* Longer names are cut. */
#define RING_MAX_TEXT_BYTES 16384

/* What gpuagent tells the probe. */
#define RING_DIRECTORY_VARIABLE "CLUSTERTRACE_DIR"
#define RING_BYTES_VARIABLE "CLUSTERTRACE_RING_BYTES"
#define RING_LAUNCH_VARIABLE "CLUSTERTRACE_LAUNCH"
#define RING_HOLDER_VARIABLE "CLUSTERTRACE_RING_HOLDER" /* the name of gpuagent's socket */
#define RING_SOURCES_VARIABLE "CLUSTERTRACE_TRACE"
#define RING_STDERR_VARIABLE "CLUSTERTRACE_STDERR" /* as ring_file_identity() gives it */

struct file_identity {
    char text[48];
};

static inline struct file_identity ring_file_identity(const struct stat *status)
{
    struct file_identity identity;

    snprintf(identity.text, sizeof(identity.text), "%llu:%llu", (unsigned long long)status->st_dev,
             (unsigned long long)status->st_ino);
    return identity;
}

/* Slot 0 is that of --delay and --duration, and captures take turns in the others. */
#define RING_WINDOWS 4

/* How long before a window the probe starts to look at the time of each event. */
#define RING_ARM_EARLY_NS INT64_C(1000000000)

struct ring_window {
    _Atomic int64_t from_ns, until_ns;
};

struct ring_header {
    uint64_t magic;
    uint32_t version;
    uint32_t chunk_count;
    uint32_t names_bytes;
    int32_t pid;
    uint64_t process; /* random */
    uint64_t launch;  /* the gpuagent that started it, or 0 */
    char program[64];
    int32_t attempt;
    _Atomic int32_t rank;    /* -1 until known */
    _Atomic int32_t size;    /* of the job; 0 until known */
    _Atomic uint32_t exited; /* the process called exit or returned from main */
    uint64_t pid_namespace;
    int64_t started_ns;
    int64_t keep_ns; /* --keep-last, or 0 */
    int32_t parent;
    _Atomic int32_t exit_status; /* once it has `exited`; -1 if unknown */
    _Atomic int64_t reset_ns;    /* what began earlier is to be forgotten */

    /* The agent tells a paused process when to record. Nothing near this changes often. */
    _Atomic uint32_t armed; /* a window is open, or about to be */
    struct ring_window windows[RING_WINDOWS];
    char job[JOB_NAME_BYTES]; /* as job_name() gives it in the process */

    _Atomic uint64_t lost;                       /* events that could not be recorded whole */
    _Atomic int64_t lost_from_ns, lost_until_ns; /* the agent clears the first when it tells */
    _Atomic uint64_t claims;                     /* chunks claimed so far */
    _Atomic uint64_t frees;                      /* chunks that the agent has freed so far */

    /* Only agents use these, and each chunk's `taking` and `taken`. */
    _Atomic uint64_t taking_batch; /* once this is spooled, what is taking is taken */
    _Atomic uint64_t lost_taking, lost_taken;

    /* CUPTI hands over its records late. The probe has written all GPU work that ended before this
     * time, and stores it with release order. 0 while there is none to wait for. */
    _Atomic int64_t gpu_delivered_ns;
    _Atomic uint32_t gpu_flush_requests; /* the agent adds one to have CUPTI's buffers forced out */

    _Atomic uint32_t unused_chunks; /* the last so many, which have never been in use */
    _Atomic int64_t backed_bytes;   /* the memory that the ring has */
    _Atomic int64_t granted_bytes;  /* what it may grow to, by the agent's view of the budget */
    _Atomic uint32_t is_nameless;   /* so only the agent can tell its memory from the job's */

    _Atomic uint64_t events_taking, events_taken; /* since the start; like `lost_taking` */
    _Atomic uint32_t is_spent;                    /* no agent will read it again */
};

struct ring_name {
    char text[32];
};

/* In the node agent's directory. */
static inline struct ring_name ring_name(uint64_t process)
{
    struct ring_name name;

    snprintf(name.text, sizeof(name.text), "%016llx" RING_SUFFIX, (unsigned long long)process);
    return name;
}

enum ring_chunk_state {
    CHUNK_FREE,
    CHUNK_CLAIMED,
    CHUNK_SEALED,
};

/* A cache line each, so that threads do not share one. */
struct ring_chunk {
    _Alignas(64) _Atomic uint32_t state;
    _Atomic uint32_t committed_bytes;
    uint32_t thread;                /* this and `claim` are valid once committed_bytes is not 0 */
    uint64_t claim;                 /* orders a thread's chunks */
    _Atomic uint64_t taking, taken; /* see ring_bookmark() */
    uint32_t backed_bytes;          /* that have memory; only whoever has claimed it changes this */
};

/* A place in a chunk, which holds only for this claim of it. */
static inline uint64_t ring_bookmark(const struct ring_chunk *chunk, uint32_t bytes)
{
    return chunk->claim << 16 | bytes;
}

enum ring_record_kind {
    RECORD_BEGIN,
    RECORD_END,
    RECORD_SLICE,
    RECORD_MARK,
    RECORD_THREAD_NAME,
    RECORD_NOTE,
    RECORD_KIND_COUNT,
};

/* In ring_record.name: the rest is the length of text that follows the values. */
#define RING_NAME_INLINE UINT32_C(0x80000000)

/* Followed by what fields_pack() writes, then inline text, padded to 8 bytes. */
struct ring_record {
    uint16_t size_bytes;
    uint8_t kind;
    uint8_t category;
    uint32_t name; /* inline, or the offset of a C string in the name table; so are name fields */
    int64_t time_ns;
    union {
        uint64_t id;    /* RECORD_BEGIN and RECORD_END: unique in the process, never 0 */
        int64_t end_ns; /* RECORD_SLICE */
    };
    uint64_t present;
};

static inline size_t ring_names_offset(uint32_t chunk_count)
{
    return RING_HEADER_BYTES + chunk_count * sizeof(struct ring_chunk);
}

static inline size_t ring_data_offset(uint32_t chunk_count, uint32_t names_bytes)
{
    return ring_names_offset(chunk_count) + names_bytes;
}

static inline size_t ring_file_bytes(uint32_t chunk_count, uint32_t names_bytes)
{
    return ring_data_offset(chunk_count, names_bytes) + (size_t)chunk_count * RING_CHUNK_BYTES;
}

/* The agent passes the count that it has checked. */
static inline uint32_t ring_used_chunks(struct ring_header *header, uint32_t chunk_count)
{
    /* Acquire: pairs with ring_file_add_chunk(). */
    uint32_t unused = atomic_load_explicit(&header->unused_chunks, memory_order_acquire);
    return unused < chunk_count ? chunk_count - unused : 0;
}

static inline struct ring_chunk *ring_chunks(struct ring_header *header)
{
    return (struct ring_chunk *)((char *)header + RING_HEADER_BYTES);
}

#endif
