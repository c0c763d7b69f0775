#include "agent/journal.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "agent/probe/ring.h"

static int load(struct journal *journal, const char *directory, struct error *err)
{
    struct journal_page *page = &journal->page;
    ssize_t size = file_read_at(journal->fd, page, sizeof(*page), 0);
    bool is_ours = size >= 12 && !memcmp(page->magic, LEFTOVERS_MAGIC, sizeof(page->magic));

    if (is_ours && page->version > RING_VERSION)
        return error_set(err, -ENOTSUP, "%s was left by a newer clustertrace; upgrade to read it",
                         directory);
    journal->resumes = is_ours && size == sizeof(*page) && batch_is_time(page->saved.raw_ns) &&
                       batch_is_time(page->saved.unix_ns);
    if (!journal->resumes)
        *page = (struct journal_page){.magic = LEFTOVERS_MAGIC, .version = RING_VERSION};
    page->source.job[sizeof(page->source.job) - 1] = '\0';
    page->source.host[sizeof(page->source.host) - 1] = '\0';
    page->spool.text[sizeof(page->spool.text) - 1] = '\0';
    return 0;
}

int journal_open(struct journal *journal, const char *directory, struct error *err)
{
    journal->fd = open(path_format("%s/" LEFTOVERS_JOURNAL, directory).text,
                       O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    while (journal->fd >= 0 && flock(journal->fd, LOCK_EX) < 0 && errno == EINTR)
        continue;
    return load(journal, directory, err);
}

int journal_peek(struct journal *journal, const char *directory, struct error *err)
{
    journal->fd = open(path_format("%s/" LEFTOVERS_JOURNAL, directory).text, O_RDONLY | O_CLOEXEC);
    if (journal->fd < 0)
        return error_system(err, "cannot read %s/" LEFTOVERS_JOURNAL, directory);
    if (flock(journal->fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK)
        return error_set(err, -EBUSY,
                         "the node agent of %s is running, and delivers these rings itself",
                         directory);
    int rc = load(journal, directory, err);

    return rc < 0 || journal->resumes
               ? rc
               : error_set(err, -EBADMSG, "%s/" LEFTOVERS_JOURNAL " is damaged", directory);
}

void journal_save(struct journal *journal)
{
    journal->page.saved = clock_read_pair();
    if (journal->fd >= 0 && lseek(journal->fd, 0, SEEK_SET) == 0)
        file_write_all(journal->fd, &journal->page, sizeof(journal->page));
}

void journal_close(struct journal *journal)
{
    if (journal->fd >= 0)
        close(journal->fd);
    journal->fd = -1;
}
