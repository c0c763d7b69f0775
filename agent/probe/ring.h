/* The layout of a ring: the shared-memory file through which one process passes its records to the
 * node agent. The probe and the agent both include this.
 *
 *     header | one struct ring_chunk per chunk | name table | the chunks' bytes
 *
 * A thread claims the first free chunk, and is its only writer. It publishes each record by
 * advancing `committed_bytes`, and seals the chunk when that is full or the thread ends. The agent
 * may read up to `committed_bytes` at any time, and frees a sealed chunk once all its records are
 * in the spool. It notes its progress in the ring, so that another agent can take over after a
 * crash.
 *
 * The file is sparse, and on a tmpfs even reading a hole allocates memory. So neither side may
 * touch a chunk that is not yet in use, or bytes beyond the last record.
 *
 * The process holds an flock on the file through its mapping, so the agent can take the lock
 * exactly when the process has ended or called exec. The file gets its final name only once it is
 * locked and its header is filled in. Only the agent removes it, but other software may clear
 * /dev/shm. So the process also sends a descriptor of the file to its gpuagent
 * (agent/launch/ring_holder.h), and a ring works even without a name. */
#ifndef AGENT_PROBE_RING_H
#define AGENT_PROBE_RING_H

#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/model/job_identity.h"

#define RING_MAGIC UINT64_C(0x474e4952544c43) /* "CLTRING" */
#define RING_VERSION 1
#define RING_SUFFIX ".ring"

/* A symbolic link with this suffix carries a warning from a process that may have no ring. Its
 * target is the text, and its name begins with the process's `launch` in hexadecimal. */
#define RING_WARNING_SUFFIX ".warning"

#define RING_HEADER_BYTES 4096
#define RING_CHUNK_BYTES 32768
#define RING_MIN_BYTES (INT64_C(256) << 10)
#define RING_DEFAULT_BYTES (INT64_C(32) << 20)
#define RING_MAX_BYTES (INT64_C(1) << 30)

/* Longer names are truncated. */
#define RING_MAX_TEXT_BYTES 16384

/* The environment variables through which gpuagent configures the probe. */
#define RING_DIRECTORY_VARIABLE "CLUSTERTRACE_DIR"
#define RING_BYTES_VARIABLE "CLUSTERTRACE_RING_BYTES"
#define RING_LAUNCH_VARIABLE "CLUSTERTRACE_LAUNCH"
#define RING_HOLDER_VARIABLE "CLUSTERTRACE_RING_HOLDER" /* the name of gpuagent's socket */
#define RING_SOURCES_VARIABLE "CLUSTERTRACE_TRACE"
#define RING_STDERR_VARIABLE "CLUSTERTRACE_STDERR" /* ring_file_identity() of gpuagent's stderr */

/* A file's device and inode, as text. */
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

/* The slots for timed windows (capture.h). Slot 0 is for --delay and --duration. The collector's
 * captures use the others in rotation. */
#define RING_WINDOWS 4

/* How long before a timed window the probe starts to check each event's time against it. */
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
    uint64_t process; /* a random id */
    uint64_t launch;  /* the id of the gpuagent that started it, or 0 */
    char program[64];
    int32_t attempt;
    _Atomic int32_t rank;    /* -1 until known */
    _Atomic int32_t size;    /* the job's number of ranks; 0 until known */
    _Atomic uint32_t exited; /* the process called exit or returned from main */
    uint64_t pid_namespace;
    int64_t started_ns;
    int64_t keep_ns; /* --keep-last, or 0 */
    int32_t parent;
    _Atomic int32_t exit_status; /* valid once `exited` is set; -1 if unknown */
    _Atomic int64_t reset_ns;    /* readers discard events that began before this */

    /* Through these the agent tells a paused process when to record. The probe reads them for every
     * event, so nothing else in their cache line may change often. */
    _Atomic uint32_t armed; /* a window is open, or about to be */
    struct ring_window windows[RING_WINDOWS];
    char job[JOB_NAME_BYTES]; /* as job_name() gives it in the process */

    _Atomic uint64_t lost;                       /* events that were dropped, wholly or in part */
    _Atomic int64_t lost_from_ns, lost_until_ns; /* when; the agent clears the first on reporting */
    _Atomic uint64_t claims;                     /* chunks claimed so far */
    _Atomic uint64_t frees;                      /* chunks that the agent has freed so far */

    /* The agent's progress, which the probe does not write. Each counter here and in a chunk has
     * two versions: `taking` includes the batch that is being spooled, and `taken` only what is
     * safely in the spool. */
    _Atomic uint64_t taking_batch; /* once this batch is spooled, `taking` counts as `taken` */
    _Atomic uint64_t lost_taking, lost_taken;

    /* CUPTI delivers its records late. All GPU work that ended before this time is in the ring. The
     * probe stores it with release order. 0 while there is no GPU work to wait for. */
    _Atomic int64_t gpu_delivered_ns;
    _Atomic uint32_t gpu_flush_requests; /* the agent adds 1 to force a CUPTI flush */

    _Atomic uint32_t unused_chunks; /* chunks at the end that have never been used */
    _Atomic int64_t backed_bytes;   /* the memory that the ring occupies */
    _Atomic int64_t granted_bytes;  /* how far the agent lets that grow */
    /* The file has no name, so only the agent can account for its memory. */
    _Atomic uint32_t is_nameless;

    _Atomic uint64_t events_taking, events_taken; /* totals since the start */
    _Atomic uint32_t is_spent;                    /* no agent will read it again */
};

struct ring_name {
    char text[32];
};

/* The name of a process's ring in the node agent's directory. */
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

/* One cache line each, to avoid false sharing between threads. */
struct ring_chunk {
    _Alignas(64) _Atomic uint32_t state;
    _Atomic uint32_t committed_bytes;
    uint32_t thread;                /* this and `claim` are valid once committed_bytes is not 0 */
    uint64_t claim;                 /* the value of `claims` when claimed; orders the chunks */
    _Atomic uint64_t taking, taken; /* the agent's progress, as a ring_bookmark() */
    uint32_t backed_bytes;          /* how much has memory; written only by the claiming thread */
};

/* Encodes an offset in a chunk together with its claim number, so that it no longer matches once
 * the chunk is reused. */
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
    RECORD_EXCEPTION, /* its name is the type and message of an uncaught Python exception */
    RECORD_KIND_COUNT,
};

/* A flag in ring_record.name: the other bits are the length of a name that follows the field
 * values. */
#define RING_NAME_INLINE UINT32_C(0x80000000)

/* A record's head. It is followed by the output of fields_pack(), then any inline name, and padding
 * to a multiple of 8 bytes. */
struct ring_record {
    uint16_t size_bytes;
    uint8_t kind;
    uint8_t category;
    uint32_t name; /* inline, or an offset in the name table (as are fields that hold names) */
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

/* How many chunks may be accessed. `chunk_count` is a parameter because the agent must use the copy
 * that it has validated, not the one in shared memory. */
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
