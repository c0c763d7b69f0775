#include "collector/output/output_files.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"
#include "collector/output/provenance.h"
#include "store/file_names.h"

#define LOCK_FILE "lock"
#define CONTACT_IN_STORE "unsealed"
#define CAPTURE_MARK ".capture"
#define MAX_NUMBER 100000

const char *outputs_next_name(DIR *listing)
{
    const struct dirent *entry = listing ? readdir(listing) : NULL;

    if (listing && !entry)
        closedir(listing);
    return entry ? entry->d_name : NULL;
}

int outputs_append(const char *store, const char *name, const void *bytes, size_t size_bytes)
{
    int fd = open(path_format("%s/%s", store, name).text,
                  O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
    int rc = fd < 0 ? error_from_errno() : file_write_all(fd, bytes, size_bytes);

    if (fd >= 0)
        close(fd);
    return rc;
}

bool outputs_is_open_as(const char *path, int fd)
{
    struct stat held, named;

    return fstat(fd, &held) == 0 && stat(path, &named) == 0 && held.st_dev == named.st_dev &&
           held.st_ino == named.st_ino;
}

static struct path contact_in(const char *store)
{
    return path_format("%s/" CONTACT_IN_STORE, store);
}

/* Locks a store. Returns the lock's descriptor, -EBUSY if a collector has it, or -ENOENT if the
 * store is gone or was renamed meanwhile. */
static int lock_store(const char *store)
{
    struct path path = path_format("%s/" LOCK_FILE, store);
    int fd = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0600), rc = 0;

    if (fd < 0)
        return errno == ENOENT ? -ENOENT : -EBUSY;
    /* On a file system without locks, only the seal can tell that a store is finished. */
    if (flock(fd, LOCK_EX | LOCK_NB) < 0 &&
        (errno == EWOULDBLOCK || file_exists(contact_in(store).text)))
        rc = -EBUSY;
    else if (!outputs_is_open_as(path.text, fd))
        rc = -ENOENT;
    if (rc == 0)
        return fd;
    close(fd);
    return rc;
}

/* As lock_store(), but unlocks at once and returns 0. */
static int test_lock(const char *store)
{
    int fd = lock_store(store);

    if (fd >= 0)
        close(fd);
    return MIN(fd, 0);
}

bool outputs_is_unsealed(const char *store, struct contact *contact)
{
    return contact_read(contact_in(store).text, contact);
}

bool outputs_is_served(const char *store, struct contact *contact)
{
    return outputs_is_unsealed(store, contact) && test_lock(store) == -EBUSY;
}

bool outputs_is_store(const char *store)
{
    return file_exists(path_format("%s/" LOCK_FILE, store).text);
}

bool outputs_find_unsealed(const char *timeline, struct contact *contact)
{
    struct path store = file_names_store(timeline);

    return outputs_is_unsealed(store.text, contact) &&
           !file_is_locked(contact_in(store.text).text) && test_lock(store.text) == 0;
}

/* Whether the name exists, even as a dangling link. */
static bool is_taken(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0;
}

struct path outputs_capture(const char *timeline, uint32_t number)
{
    int stem = (int)(strlen(file_names_store(timeline).text) - strlen(".store"));
    return path_format("%.*s" CAPTURE_MARK "%u%s", stem, timeline, number, timeline + stem);
}

uint32_t outputs_parse_capture(const char *name, struct path *timeline)
{
    const char *mark = NULL;

    for (const char *next = name; (next = strstr(next, CAPTURE_MARK)); next++)
        mark = next;
    const char *rest = mark ? mark + strlen(CAPTURE_MARK) : "";
    int64_t number = text_take_number(&rest);

    if (number <= 0 || number > UINT32_MAX)
        return 0;
    *timeline = path_format("%.*s%s", (int)(mark - name), name, rest);
    return strcmp(outputs_capture(timeline->text, (uint32_t)number).text, name) ? 0
                                                                                : (uint32_t)number;
}

uint32_t outputs_next_capture(DIR *listing, const char *timeline)
{
    for (const char *name; (name = outputs_next_name(listing));) {
        struct path owner;
        uint32_t number = outputs_parse_capture(name, &owner);

        if (number && !strcmp(owner.text, path_last_part(timeline)))
            return number;
    }
    return 0;
}

/* Renames the captures of `timeline` to those of `other`. A file that has a store of its own is
 * some job's timeline, whatever its name, and stays. */
static void move_captures(const char *timeline, const char *other)
{
    DIR *listing = opendir(path_directory(timeline).text);

    for (uint32_t number; (number = outputs_next_capture(listing, timeline));) {
        struct path path = outputs_capture(timeline, number),
                    moved = outputs_capture(other, number);

        if (!file_exists(file_names_store(path.text).text) && !is_taken(moved.text))
            rename(path.text, moved.text);
    }
}

int outputs_lock_sealed(const char *store)
{
    int fd = lock_store(store);

    if (fd < 0 || !file_exists(contact_in(store).text))
        return fd;
    close(fd);
    return -EBUSY;
}

int outputs_set_aside(const char *timeline, bool with_store, struct error *err)
{
    for (int number = 1; number < MAX_NUMBER; number++) {
        struct path aside = file_names_numbered(timeline, number),
                    store = file_names_store(aside.text);

        /* Making the directory reserves the number, also against other hosts. */
        if (is_taken(aside.text) || mkdir(store.text, 0700) < 0)
            continue;
        bool moved = rename(timeline, aside.text) == 0;
        int rc = moved || errno == ENOENT ? 0 : error_system(err, "cannot rename %s", timeline);

        if (rc == 0 && with_store && rename(file_names_store(timeline).text, store.text) < 0)
            rc = error_system(err, "cannot rename %s", file_names_store(timeline).text);
        if (rc < 0 || !with_store)
            rmdir(store.text);
        else
            move_captures(timeline, aside.text);
        if (rc == 0)
            log_progress("the earlier run is now %s",
                         path_shortened(moved ? aside.text : store.text));
        return rc;
    }
    return error_set(err, -EEXIST, "cannot find a free number for the earlier %s; move it away",
                     timeline);
}

/* Creates a store and returns its lock's descriptor. It is locked under a temporary name and then
 * renamed, which gives -EBUSY if another collector was first. */
static int create_store(const char *store, struct error *err)
{
    struct path temporary = path_format("%s/.clustertrace-%016llx.tmp", path_directory(store).text,
                                        (unsigned long long)hash_random());

    if (mkdir(temporary.text, 0700) < 0)
        return error_system(err, "cannot create %s", store);
    int fd = lock_store(temporary.text);
    if (fd >= 0 && rename(temporary.text, store) == 0) {
        file_sync_parent(store);
        return fd;
    }
    int rc = errno == ENOTEMPTY || errno == EEXIST ? -EBUSY
                                                   : error_system(err, "cannot create %s", store);

    if (fd >= 0)
        close(fd);
    file_remove_directory(temporary.text);
    return rc;
}

int outputs_make_way(const struct outputs *outputs, struct error *err)
{
    const char *timeline = outputs->timeline.text;
    struct stat status;

    if (stat(timeline, &status) < 0 || !S_ISREG(status.st_mode) || !status.st_size ||
        provenance_wrote(outputs, timeline))
        return 0;
    return outputs_set_aside(timeline, false, err);
}

/* Renames a finished run of this name. -EBUSY if the name cannot be freed. */
static int clear_the_way(const char *timeline, struct error *err)
{
    struct path store = file_names_store(timeline);

    /* Never rename what no collector has made. */
    if (!outputs_is_store(store.text) && is_taken(store.text))
        return -EBUSY;
    int fd = lock_store(store.text);

    if (fd == -EBUSY)
        return fd;
    int rc = fd >= 0 ? outputs_set_aside(timeline, true, err) : 0;
    if (fd >= 0)
        close(fd);
    return rc;
}

static int claim_new(struct outputs *outputs, const char *timeline, struct error *err)
{
    int rc = clear_the_way(timeline, err);

    if (rc == 0)
        rc = create_store(outputs->store.text, err);
    for (int number = 1; rc == -EBUSY && number < MAX_NUMBER; number++) {
        outputs->timeline = file_names_numbered(timeline, number);
        outputs->store = file_names_store(outputs->timeline.text);
        if (!is_taken(outputs->timeline.text) && !is_taken(outputs->store.text))
            rc = create_store(outputs->store.text, err);
    }
    if (rc == -EBUSY)
        return error_set(err, rc, "cannot find a free name beside %s; choose another --out",
                         timeline);
    if (rc < 0)
        return rc;
    outputs->lock_fd = rc;
    if (strcmp(outputs->timeline.text, timeline) != 0)
        log_progress("%s %s, so this one writes %s",
                     outputs_is_store(file_names_store(timeline).text)
                         ? "another job is writing"
                         : "something else has the name of the store for",
                     path_shortened(timeline), path_shortened(outputs->timeline.text));
    /* There may still be a timeline whose store was deleted. */
    return outputs_make_way(outputs, err);
}

int outputs_claim(struct outputs *outputs, const char *timeline, bool resume, struct error *err)
{
    struct path absolute = path_absolute(timeline);

    *outputs =
        (struct outputs){absolute, file_names_store(absolute.text), .lock_fd = -1, .mark_fd = -1};
    if (resume && (outputs->lock_fd = lock_store(outputs->store.text)) >= 0) {
        outputs->resumed = true;
        return 0;
    }
    return claim_new(outputs, absolute.text, err);
}

int outputs_save_contact(const struct outputs *outputs, const struct contact *contact,
                         struct error *err)
{
    return contact_write(contact_in(outputs->store.text).text, contact, err);
}

void outputs_seal(const struct outputs *outputs)
{
    unlink(contact_in(outputs->store.text).text);
}

void outputs_suspend(struct outputs *outputs)
{
    if (outputs->mark_fd < 0)
        outputs->mark_fd = open(contact_in(outputs->store.text).text, O_RDWR | O_CLOEXEC);
    flock(outputs->mark_fd, LOCK_EX);
    flock(outputs->lock_fd, LOCK_UN);
    outputs->is_suspended = true;
}

static bool is_own_store(const struct outputs *outputs, const char *store)
{
    return outputs_is_open_as(path_format("%s/" LOCK_FILE, store).text, outputs->lock_fd);
}

bool outputs_follow(struct outputs *outputs)
{
    if (is_own_store(outputs, outputs->store.text))
        return true;
    struct path directory = path_directory(outputs->store.text);
    DIR *listing = opendir(directory.text);
    bool found = false;

    for (const char *name; (name = outputs_next_name(listing));) {
        struct path store = path_format("%s/%s", directory.text, name);

        if (!found && file_names_is_store(store.text) && is_own_store(outputs, store.text)) {
            outputs->timeline = file_names_timeline(store.text, outputs->timeline.text);
            outputs->store = store;
            found = true;
        }
    }
    return found;
}

int outputs_relock(struct outputs *outputs, struct error *err)
{
    if (!outputs->is_suspended)
        return 0;
    if (flock(outputs->lock_fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return error_set(err, -EAGAIN, "another collector is renaming the job's store");
    if (!outputs_follow(outputs))
        return error_set(err, -EBUSY, "the job's store has been removed");
    outputs->is_suspended = false;
    return 0;
}

void outputs_release(struct outputs *outputs, bool discard)
{
    if (outputs->lock_fd < 0)
        return;
    if (discard && !outputs->resumed)
        file_remove_directory(outputs->store.text);
    if (outputs->mark_fd >= 0)
        close(outputs->mark_fd);
    close(outputs->lock_fd);
    outputs->lock_fd = outputs->mark_fd = -1;
}
