#include "agent/probe/ring_file.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/probe/capture.h"
#include "base/array.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/model/shm_budget.h"
#include "base/net/local_socket.h"
#include "base/process/exit_status.h"
#include "base/text.h"

#define NAME_TABLE_DIVISOR 16

/* Under `ulimit -v`, the chunks take at most 1/64 of the job's address space. */
#define ADDRESS_SPACE_DIVISOR 64

/* Measuring how much of the file system is ours means listing every ring on the node. So a
 * measurement is reused until the ring has grown this much, or this time has passed. */
#define MEASURE_EVERY_BYTES (64 << 10)
#define MEASURE_EVERY_NS (10 * NS_PER_MS)

/* After the budget has refused, the next measurement waits this many times as long as the last one
 * took. */
#define REFUSAL_PAUSE_FACTOR 20
#define LONGEST_REFUSAL_NS (100 * NS_PER_MS)

static size_t page_bytes(void)
{
    return (size_t)getpagesize();
}

static size_t whole_pages(size_t bytes)
{
    return (bytes + page_bytes() - 1) / page_bytes() * page_bytes();
}

static uint64_t number_from(const char *variable, int base, uint64_t otherwise)
{
    const char *text = getenv(variable);
    return text && *text ? strtoull(text, NULL, base) : otherwise;
}

static int64_t ring_bytes(const struct ring_file *file)
{
    return file->header ? LOAD_RELAXED(file->header->backed_bytes) : 0;
}

static bool has_room(const struct ring_file *file, int64_t foreign_bytes, int64_t bytes)
{
    struct shm_budget budget;

    if (!shm_budget_read(file->directory, foreign_bytes, &budget))
        return false;
    /* A ring that has only a header can still count lost events, so a new ring may use half of the
     * budget's reserve. */
    int64_t reserve_bytes = file->header ? 0 : budget.limit_bytes / 16;

    return shm_budget_room_for_ring(budget, ring_bytes(file)) + reserve_bytes >= bytes;
}

/* The fallback for a process that cannot see the other rings, as in a pod. */
static bool agent_allows(const struct ring_file *file, int64_t bytes)
{
    return !file->header || ring_bytes(file) + bytes <= LOAD_RELAXED(file->header->granted_bytes);
}

static bool can_count_rings(const struct ring_file *file)
{
    return getenv(RING_LAUNCH_VARIABLE) && !file->is_outside &&
           !(file->header && LOAD_RELAXED(file->header->is_nameless));
}

/* Whether the ring may grow by `bytes`. Before every yes it reads the file system's usage afresh,
 * so that processes which grow at the same time see each other. */
static bool budget_allows(struct ring_file *file, int64_t bytes)
{
    int64_t now_ns = clock_now_ns();
    bool is_measured =
        now_ns < file->measured_until_ns && ring_bytes(file) < file->measured_until_bytes;

    if (now_ns < file->refused_until_ns)
        return false;
    if (has_room(file, is_measured ? file->foreign_bytes : 0, bytes))
        return true;
    int64_t foreign_bytes =
        can_count_rings(file) ? shm_budget_foreign_bytes(file->directory, false) : -1;

    if (foreign_bytes < 0)
        return agent_allows(file, bytes);
    file->foreign_bytes = foreign_bytes;
    file->measured_until_ns = now_ns + MEASURE_EVERY_NS;
    file->measured_until_bytes = ring_bytes(file) + MEASURE_EVERY_BYTES;
    if (has_room(file, foreign_bytes, bytes))
        return true;
    file->refused_until_ns =
        now_ns + MIN((clock_now_ns() - now_ns) * REFUSAL_PAUSE_FACTOR, LONGEST_REFUSAL_NS);
    return false;
}

/* Allocates the pages, or fails cleanly. Writing to a page that a full tmpfs cannot supply would
 * raise SIGBUS, whereas a write by the kernel only fails with EFAULT. So the kernel writes each
 * page first, through a futex operation that adds 0. That works on every kernel, and needs no
 * descriptor. */
static bool touch_pages(char *start, size_t bytes)
{
    static uint32_t nobody_waits;

    for (size_t at = 0; at < bytes; at += page_bytes()) {
        if (syscall(SYS_futex, &nobody_waits, FUTEX_WAKE_OP_PRIVATE, 0, 0, start + at,
                    FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)) < 0)
            return false;
    }
    return true;
}

/* Backs the bytes from `from` to `until` of a mapping with memory, if the budget allows. */
static bool back(struct ring_file *file, char *mapping, size_t from, size_t until)
{
    if (until <= from)
        return true;
    int64_t bytes = (int64_t)(until - from);

    if (!budget_allows(file, bytes) || !touch_pages(mapping + from, until - from))
        return false;
    ADD_RELAXED(file->header->backed_bytes, bytes);
    return true;
}

static uint32_t extent_of(uint32_t chunk)
{
    return 30 - (uint32_t)__builtin_clz(chunk + 2);
}

static uint32_t first_chunk_of(uint32_t extent)
{
    return (2u << extent) - 2;
}

static size_t extent_bytes(uint32_t extent)
{
    return (size_t)(2u << extent) * RING_CHUNK_BYTES;
}

/* Each extent is mapped with one extra page, the first of the next extent. Enlarging that page with
 * mremap() maps the next extent without a descriptor, and without moving the chunks that threads
 * are writing to. */
static bool map_extent(struct ring_file *file, uint32_t extent)
{
    size_t chunks_left = file->header->chunk_count - first_chunk_of(extent);
    size_t bytes = MIN(extent_bytes(extent), chunks_left * RING_CHUNK_BYTES);
    size_t all_bytes = (size_t)first_chunk_of(extent) * RING_CHUNK_BYTES + bytes;
    struct rlimit limit;

    if (getrlimit(RLIMIT_AS, &limit) == 0 && all_bytes > limit.rlim_cur / ADDRESS_SPACE_DIVISOR)
        return false;
    char *mapping = mremap(file->extents[extent - 1] + extent_bytes(extent - 1), page_bytes(),
                           bytes + page_bytes(), MREMAP_MAYMOVE);

    if (mapping == MAP_FAILED)
        return false;
    file->extents[extent] = mapping;
    return true;
}

bool ring_file_add_chunk(struct ring_file *file)
{
    struct ring_header *header = file->header;
    uint32_t index = ring_used_chunks(header, header->chunk_count);
    size_t table_bytes = whole_pages(ring_names_offset(index + 1));

    if (index == header->chunk_count ||
        (!file->extents[extent_of(index)] && !map_extent(file, extent_of(index))) ||
        !back(file, (char *)header, file->table_backed_bytes, table_bytes))
        return false;
    file->table_backed_bytes = table_bytes;
    /* Release: pairs with ring_used_chunks(), after which the chunk may be looked at. */
    atomic_fetch_sub_explicit(&header->unused_chunks, 1, memory_order_release);
    return true;
}

char *ring_file_chunk_bytes(const struct ring_file *file, uint32_t index)
{
    uint32_t extent = extent_of(index);
    return file->extents[extent] + (size_t)(index - first_chunk_of(extent)) * RING_CHUNK_BYTES;
}

bool ring_file_back_chunk(struct ring_file *file, uint32_t index, size_t bytes)
{
    struct ring_chunk *chunk = &ring_chunks(file->header)[index];
    /* Start with one page, since most threads never fill it. */
    size_t until = bytes <= page_bytes() ? MIN(page_bytes(), RING_CHUNK_BYTES) : RING_CHUNK_BYTES;

    if (!back(file, ring_file_chunk_bytes(file, index), chunk->backed_bytes, until))
        return false;
    chunk->backed_bytes = (uint32_t)MAX(chunk->backed_bytes, until);
    return true;
}

static bool grow_names(struct ring_file *file, size_t bytes)
{
    if (bytes > file->names_mapped_bytes) {
        char *mapping = mremap(file->names, file->names_mapped_bytes, bytes, MREMAP_MAYMOVE);

        if (mapping == MAP_FAILED)
            return false;
        file->names = mapping;
        file->names_mapped_bytes = bytes;
    }
    if (!back(file, file->names, file->names_backed_bytes, bytes))
        return false;
    file->names_backed_bytes = bytes;
    return true;
}

int64_t ring_file_add_name(struct ring_file *file, const char *text, bool is_optional)
{
    size_t table_offset = ring_names_offset(file->header->chunk_count);
    size_t skipped = whole_pages(table_offset) - table_offset;
    size_t size = strnlen(text, RING_MAX_TEXT_BYTES);
    /* The table starts as zeroes: offset 0 is the empty name, and terminators need no writing. */
    size_t at = file->names_used_bytes + 1, end = at + size + 1;

    if (skipped + end * (is_optional ? 2 : 1) > file->header->names_bytes)
        return -ENOSPC;
    if (end > file->names_backed_bytes && !grow_names(file, whole_pages(end)))
        return -EAGAIN;
    memcpy(file->names + at, text, size);
    file->names_used_bytes += size + 1;
    return (int64_t)(skipped + at);
}

/* Divides the ring's size between chunks and names, so that the chunks begin on a page boundary. If
 * the file size limit leaves no room for chunks, the ring is only a header, which still counts the
 * dropped events. */
static int choose_sizes(uint32_t *chunk_count, uint32_t *names_bytes)
{
    uint64_t bytes = number_from(RING_BYTES_VARIABLE, 10, RING_DEFAULT_BYTES);
    struct rlimit limit;

    bytes = CLAMP(bytes, (uint64_t)RING_MIN_BYTES, (uint64_t)RING_MAX_BYTES);
    /* Making a file larger than the limit would kill the job with SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0)
        bytes = MIN(bytes, limit.rlim_cur);
    *chunk_count = *names_bytes = 0;
    if (bytes < RING_MIN_BYTES)
        return bytes < RING_HEADER_BYTES ? -EFBIG : 0;

    size_t table_bytes = whole_pages(ring_names_offset((uint32_t)(bytes / RING_CHUNK_BYTES)));
    size_t data_offset = table_bytes + whole_pages(bytes / NAME_TABLE_DIVISOR);

    *chunk_count = (uint32_t)((bytes - data_offset) / RING_CHUNK_BYTES);
    *names_bytes = (uint32_t)(data_offset - ring_names_offset(*chunk_count));
    return 0;
}

static void fill_header(struct ring_header *header, uint32_t chunk_count, uint32_t names_bytes,
                        uint64_t process)
{
    struct job_place place = job_place();

    *header = (struct ring_header){
        .magic = RING_MAGIC,
        .version = RING_VERSION,
        .chunk_count = chunk_count,
        .names_bytes = names_bytes,
        .pid = getpid(),
        .process = process,
        .launch = number_from(RING_LAUNCH_VARIABLE, 16, 0),
        .attempt = place.attempt,
        .rank = place.rank,
        .size = place.size,
        .pid_namespace = process_pid_namespace(),
        .started_ns = clock_now_ns(),
        .parent = getppid(),
        .exit_status = -1,
        .unused_chunks = chunk_count,
        .backed_bytes = (int64_t)page_bytes(),
        .granted_bytes = RING_MIN_BYTES,
    };
    text_copy(header->program, sizeof(header->program), program_invocation_short_name);
    job_name(header->job);
    capture_prepare_ring(header);
}

enum ring_part {
    PART_TABLE, /* the header and the chunk table */
    PART_NAMES,
    PART_CHUNKS,
    PART_COUNT,
};

struct ring_mapping {
    size_t offset, bytes;
    char *start; /* NULL until it is mapped */
};

static int map_parts(int fd, struct ring_mapping parts[PART_COUNT])
{
    for (struct ring_mapping *part = parts; part < parts + PART_COUNT; part++) {
        void *start =
            mmap(NULL, part->bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)part->offset);

        if (start == MAP_FAILED)
            return error_from_errno();
        part->start = start;
        /* A child that inherited the mapping would keep the lock that shows this process to be
         * alive. */
        madvise(start, part->bytes, MADV_DONTFORK);
    }
    return 0;
}

/* Sends the ring's descriptor to gpuagent, and closes it. */
static int send_to_holder(int ring)
{
    uint64_t holder = number_from(RING_HOLDER_VARIABLE, 16, 0);
    uint64_t launch = number_from(RING_LAUNCH_VARIABLE, 16, 0);
    struct local_address to = local_socket_address(holder);
    int sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), rc = 0;

    if (sender < 0 || !local_socket_send(sender, &to, &launch, sizeof(launch), ring))
        rc = error_from_errno();
    if (sender >= 0)
        close(sender);
    close(ring);
    return rc;
}

/* Renames a new ring to its final name, and sends it to gpuagent. A ring outside the agent's
 * directory is unlinked instead of renamed. */
static int publish(int directory_fd, const struct ring_file *file, const char *temporary,
                   uint64_t process)
{
    /* Opened again, because a duplicate of the first descriptor would share its lock. */
    int ring =
        getenv(RING_HOLDER_VARIABLE) ? openat(directory_fd, temporary, O_RDWR | O_CLOEXEC) : -1;

    if (file->is_outside) {
        int rc = ring < 0 ? error_from_errno() : 0;

        unlinkat(directory_fd, temporary, 0);
        return rc < 0 ? rc : send_to_holder(ring);
    }
    int rc = renameat(directory_fd, temporary, directory_fd, ring_name(process).text) < 0
                 ? error_from_errno()
                 : 0;

    if (rc < 0 && ring >= 0)
        close(ring);
    else if (ring >= 0)
        send_to_holder(ring);
    return rc;
}

static int create_in(int directory_fd, struct ring_file *file)
{
    uint32_t chunk_count, names_bytes;
    int rc = choose_sizes(&chunk_count, &names_bytes);

    if (rc < 0)
        return rc;
    size_t table_bytes = whole_pages(ring_names_offset(chunk_count));
    struct ring_mapping parts[PART_COUNT] = {
        [PART_TABLE] = {.bytes = table_bytes},
        [PART_NAMES] = {.offset = table_bytes, .bytes = page_bytes()},
        [PART_CHUNKS] = {.offset = whole_pages(ring_data_offset(chunk_count, names_bytes)),
                         .bytes = extent_bytes(0) + page_bytes()},
    };
    uint64_t process = hash_random();
    char temporary[32];

    snprintf(temporary, sizeof(temporary), "%016llx.new", (unsigned long long)process);
    int fd = openat(directory_fd, temporary, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    if (fd < 0)
        return error_from_errno();
    if (flock(fd, LOCK_EX | LOCK_NB) < 0 ||
        ftruncate(fd, (off_t)ring_file_bytes(chunk_count, names_bytes)) < 0)
        rc = error_from_errno();
    if (rc == 0)
        rc = map_parts(fd, parts);
    close(fd);
    /* Checked only now, since hundreds of starting processes may have queued for the directory's
     * lock in the calls above. */
    if (rc == 0 && !budget_allows(file, (int64_t)page_bytes()))
        rc = -EDQUOT;
    if (rc == 0 && !touch_pages(parts[PART_TABLE].start, RING_HEADER_BYTES))
        rc = -ENOSPC;
    if (rc == 0) {
        fill_header((struct ring_header *)parts[PART_TABLE].start, chunk_count, names_bytes,
                    process);
        rc = publish(directory_fd, file, temporary, process);
    }
    if (rc < 0) {
        for (const struct ring_mapping *part = parts; part < parts + PART_COUNT && part->start;
             part++)
            munmap(part->start, part->bytes);
        unlinkat(directory_fd, temporary, 0);
        return rc;
    }
    file->header = (struct ring_header *)parts[PART_TABLE].start;
    file->table_backed_bytes = page_bytes();
    file->names = parts[PART_NAMES].start;
    file->names_mapped_bytes = parts[PART_NAMES].bytes;
    file->extents[0] = parts[PART_CHUNKS].start;
    return 0;
}

static int create_at(const char *directory, struct ring_file *file)
{
    int directory_fd = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);

    file->directory = directory;
    if (directory_fd < 0)
        return error_from_errno();
    int rc = create_in(directory_fd, file);

    close(directory_fd);
    return rc;
}

int ring_file_create(struct ring_file *file)
{
    static struct path parent;
    const char *directory = getenv(RING_DIRECTORY_VARIABLE);

    if (!directory)
        return -ENOENT;
    file->is_outside = false;
    int rc = create_at(directory, file);

    if ((rc != -ENOENT && rc != -EACCES) || !getenv(RING_HOLDER_VARIABLE))
        return rc;
    /* The directory has been removed, or the process has changed its user. Try the parent
     * directory. */
    parent = path_directory(directory);
    file->is_outside = true;
    int outside = create_at(parent.text, file);

    return outside == -ECONNREFUSED ? rc : outside;
}
