#include "collector/output/provenance.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "store/segment.h"
#include "store/trim/size_cap.h"

#define PROVENANCE_FILE "provenance"
#define STORE_ENDING ".store"
#define MAX_TEXT_BYTES (16 << 20)

/* The lines that say whether a timeline is owed. The second ends with the last segment's number. */
#define REOPENED "reopened\n"
#define FINISHED "finished "

/* How much of a file's end is hashed. A gzip file ends with a checksum of all its content. */
#define TAIL_BYTES 4096

struct provenance {
    int64_t last_segment; /* -1 while the run is unfinished */
    char text[];
};

/* The files that a collector keeps in a store, besides the segments and this module's own. */
static const char *const own_names[] = {"lock", "captures", "stacks", "claims", "hangs.txt"};
static const char *const temporary_prefixes[] = {".capture.", ".clustertrace-"};

static struct path file_in(const char *store)
{
    return path_format("%s/" PROVENANCE_FILE, store);
}

/* Identifies a file by its inode number and, since numbers are reused, its birth time where the
 * file system has one. Other times change with touch or chown, and the device number with a
 * mount. */
static struct path identify(const char *path)
{
    struct statx status = {0};

    statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_INO | STATX_BTIME, &status);
    if (!(status.stx_mask & STATX_BTIME))
        status.stx_btime = (struct statx_timestamp){0};
    return path_format("%llu@%lld.%09u", (unsigned long long)status.stx_ino,
                       (long long)status.stx_btime.tv_sec, status.stx_btime.tv_nsec);
}

/* The record's first line, without the store's name that ends it. */
static struct path describe_store(const char *store)
{
    return path_format("store %s in %s as ", identify(store).text,
                       identify(path_directory(store).text).text);
}

/* The line for a file, or an empty text unless it is a regular file. */
static struct path describe_file(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    char tail[TAIL_BYTES];
    struct stat status;
    ssize_t got = -1;

    if (fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode))
        got = file_read_at(fd, tail, sizeof(tail), MAX(status.st_size - TAIL_BYTES, 0));
    if (fd >= 0)
        close(fd);
    if (got < 0)
        return (struct path){""};
    return path_format("file %s %lld %016llx\n", identify(path).text, (long long)status.st_size,
                       (unsigned long long)hash_bytes(tail, (size_t)got));
}

/* The same for a link's target, since a timeline is written through a link. */
static struct path describe_target(const char *path)
{
    struct path target;
    return describe_file(realpath(path, target.text) ? target.text : path);
}

/* Appends a line. It usually fits in the file's last block, and so works on a full disk too. */
static void add_line(const struct outputs *outputs, const char *line)
{
    if (outputs_append(outputs->store.text, PROVENANCE_FILE, line, strlen(line)) < 0)
        log_warning("cannot write %s: %s; files of this run will be kept as if they were another's",
                    file_in(outputs->store.text).text, strerror(errno));
}

int provenance_begin(const struct outputs *outputs, struct error *err)
{
    const char *store = outputs->store.text, *name = path_last_part(store);

    if (outputs->resumed) {
        add_line(outputs, REOPENED);
        return 0;
    }
    struct path line = path_format("%s%.*s\n", describe_store(store).text,
                                   (int)(strlen(name) - strlen(STORE_ENDING)), name);

    return file_replace(file_in(store).text, line.text, strlen(line.text), 0600, err);
}

void provenance_add_file(const struct outputs *outputs, const char *path)
{
    add_line(outputs, describe_target(path).text);
}

void provenance_finish(const struct outputs *outputs)
{
    uint32_t *files = NULL;
    size_t count = 0;
    struct error ignored;

    if (segment_list(outputs->store.text, &files, &count, &ignored) == 0)
        add_line(outputs, path_format(FINISHED "%u\n", count ? files[count - 1] : 0).text);
    free(files);
}

/* Whether the record's first line describes this store. */
static bool names_store(const char *text, const char *store)
{
    const char *first_name = text_after(text, describe_store(store).text);

    if (!first_name)
        return false;
    const char *rest =
        text_after(path_last_part(store),
                   path_format("%.*s", (int)strcspn(first_name, "\n"), first_name).text);

    /* A run gets another number each time that it is renamed. */
    while (rest && rest[0] == '.' && strspn(rest + 1, "0123456789"))
        rest += 1 + strspn(rest + 1, "0123456789");
    return rest && !strcmp(rest, STORE_ENDING);
}

static int64_t find_last_segment(const char *text)
{
    int64_t last = -1;

    for (const char *line = text, *end; (end = strchr(line, '\n')); line = end + 1) {
        const char *number = text_after(line, FINISHED);

        if (number)
            last = text_take_number(&number);
        else if (text_after(line, REOPENED))
            last = -1;
    }
    return last;
}

static struct provenance *read_file(const char *store)
{
    struct path path = file_in(store);
    struct stat status;

    if (stat(path.text, &status) < 0 || status.st_size > MAX_TEXT_BYTES)
        return NULL;
    size_t capacity = (size_t)status.st_size + 1;
    struct provenance *provenance = malloc(sizeof(*provenance) + capacity);

    if (!provenance || file_read_text(path.text, provenance->text, capacity) < 0) {
        free(provenance);
        return NULL;
    }
    provenance->last_segment = find_last_segment(provenance->text);
    return provenance;
}

struct provenance *provenance_read(const char *store)
{
    struct provenance *provenance = read_file(store);

    if (provenance && names_store(provenance->text, store))
        return provenance;
    free(provenance);
    return NULL;
}

bool provenance_wrote(const struct outputs *outputs, const char *path)
{
    struct provenance *provenance = read_file(outputs->store.text);
    struct path line = describe_target(path);
    bool wrote = provenance && line.text[0] && strstr(provenance->text, line.text);

    free(provenance);
    return wrote;
}

bool provenance_is_current(const struct provenance *provenance, const char *store)
{
    struct provenance *now = provenance_read(store);
    bool is_same = now && !strcmp(now->text, provenance->text);

    free(now);
    return is_same;
}

bool provenance_is_finished(const struct provenance *provenance)
{
    return provenance->last_segment >= 0;
}

bool provenance_has_file(const struct provenance *provenance, const char *path)
{
    struct path line = describe_file(path);

    return line.text[0] && strstr(provenance->text, line.text);
}

static bool is_own_name(const struct provenance *provenance, const char *name)
{
    int64_t segment = segment_number(name);

    if (segment >= 0)
        return !provenance_is_finished(provenance) || segment <= provenance->last_segment;
    for (size_t i = 0; i < ARRAY_LEN(own_names); i++) {
        if (!strcmp(name, own_names[i]))
            return true;
    }
    for (size_t i = 0; i < ARRAY_LEN(temporary_prefixes); i++) {
        if (text_after(name, temporary_prefixes[i]))
            return true;
    }
    return false;
}

/* Returns the size of the collector's own files, and deletes them if asked. */
static int64_t visit_own_files(const struct provenance *provenance, const char *store, bool deletes)
{
    DIR *listing = opendir(store);
    int64_t size_bytes = 0;
    struct stat status;

    for (const char *name; (name = outputs_next_name(listing));) {
        if (!is_own_name(provenance, name) ||
            fstatat(dirfd(listing), name, &status, AT_SYMLINK_NOFOLLOW) < 0 ||
            !S_ISREG(status.st_mode))
            continue;
        size_bytes += status.st_size;
        if (deletes)
            unlinkat(dirfd(listing), name, 0);
    }
    return size_bytes;
}

int64_t provenance_store_bytes(const struct provenance *provenance, const char *store)
{
    return visit_own_files(provenance, store, false);
}

void provenance_empty_store(const struct provenance *provenance, const char *store)
{
    size_cap_remove_temporary(store);
    visit_own_files(provenance, store, true);
    unlink(file_in(store).text);
}
