#include "agent/drain/journal.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/probe/ring.h"

static int load(struct journal *journal, const char *directory, struct error *err)
{
    struct journal_page *page = &journal->page;
    ssize_t size = file_read_at(journal->fd, page, sizeof(*page), 0);
    bool is_ours = size >= 12 && !memcmp(page->magic, ORPHAN_RINGS_MAGIC, sizeof(page->magic));

    if (is_ours && page->version > RING_VERSION)
        return error_set(err, -ENOTSUP, "%s was left by a newer clustertrace; upgrade to read it",
                         directory);
    journal->resumes = is_ours && size >= (ssize_t)offsetof(struct journal_page, keep_ns) &&
                       batch_is_time(page->saved.raw_ns) && batch_is_time(page->saved.unix_ns);
    if (!journal->resumes)
        *page = (struct journal_page){.magic = ORPHAN_RINGS_MAGIC, .version = RING_VERSION};
    page->keep_ns = CLAMP(page->keep_ns, 0, EVENT_MAX_NS);
    page->dropped_ns = CLAMP(page->dropped_ns, 0, EVENT_MAX_NS);
    page->source.job[sizeof(page->source.job) - 1] = '\0';
    page->source.host[sizeof(page->source.host) - 1] = '\0';
    page->spool.text[sizeof(page->spool.text) - 1] = '\0';
    return 0;
}

static struct path path_in(const char *directory)
{
    return path_format("%s/" ORPHAN_RINGS_JOURNAL, directory);
}

int journal_reopen(int fd)
{
    return open(path_format("/proc/self/fd/%d", fd).text, O_RDWR | O_CLOEXEC);
}

int journal_open(struct journal *journal, int given, const char *directory, struct error *err)
{
    journal->fd = journal_reopen(given);
    if (journal->fd >= 0)
        close(given);
    while (journal->fd >= 0 && flock(journal->fd, LOCK_EX) < 0 && errno == EINTR)
        continue;
    return load(journal, directory, err);
}

bool journal_is_in_place(const struct journal *journal, const char *directory)
{
    struct stat own, named;

    return fstat(journal->fd, &own) == 0 && stat(path_in(directory).text, &named) == 0 &&
           own.st_ino == named.st_ino;
}

void journal_restore(struct journal *journal, const char *directory,
                     void (*announce)(void *context), void *context)
{
    struct path path = path_in(directory), temporary = path_format("%s.new", path.text);
    int fd = open(temporary.text, O_RDWR | O_CREAT | O_CLOEXEC, 0600), old = journal->fd;

    if (fd < 0)
        return;
    if (flock(fd, LOCK_EX | LOCK_NB) < 0 ||
        file_write_all(fd, &journal->page, sizeof(journal->page)) < 0 ||
        rename(temporary.text, path.text) < 0) {
        close(fd);
        return;
    }
    journal->fd = fd;
    announce(context);
    /* Empty the old file, so that a gpuagent that missed the announcement cannot resume from stale
     * state. */
    if (old >= 0 && ftruncate(old, 0) == 0)
        close(old);
}

int journal_peek(struct journal *journal, const char *directory, struct error *err)
{
    journal->fd = open(path_in(directory).text, O_RDONLY | O_CLOEXEC);
    if (journal->fd < 0)
        return error_system(err, "cannot read %s/" ORPHAN_RINGS_JOURNAL, directory);
    if (flock(journal->fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return error_set(err, -EBUSY,
                         "the node agent of %s is running, and delivers these rings itself",
                         directory);
    int rc = load(journal, directory, err);

    if (rc == 0 && !journal->resumes)
        return error_set(err, -EBADMSG, "%s/" ORPHAN_RINGS_JOURNAL " is damaged", directory);
    return rc;
}

void journal_save(struct journal *journal)
{
    journal->page.saved = clock_read_pair();
    if (journal->fd >= 0 && lseek(journal->fd, 0, SEEK_SET) == 0)
        file_write_all(journal->fd, &journal->page, sizeof(journal->page));
}
