#include "collector/server/contact_files.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"

/* The path of the job's file: in the working directory, or beside the timeline if that is not
 * writable. Agents look in both places. */
static struct path job_file(const struct contact_files *files, int number)
{
    struct path directory = path_format("%s", files->directory);

    if (access(directory.text, W_OK) < 0)
        directory = path_directory(files->outputs->timeline.text);
    return contact_job_path(directory.text, files->contact->job, number);
}

static void unlock_file(struct contact_file_lock *file)
{
    if (file->is_open)
        close(file->fd);
    file->is_open = false;
}

/* Writes and locks one file. The one for any job names no job, so that other jobs call too and the
 * collector learns of them. */
static bool write_file(struct contact_files *files, struct contact_file_lock *file,
                       const char *path)
{
    struct contact contact = *files->contact;
    struct error ignored;

    if (file == &files->for_any)
        contact.job[0] = '\0';
    if (contact_write(path, &contact, &ignored) < 0)
        return false;
    unlock_file(file);
    if (files->is_local)
        return true;
    file->fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    file->is_open = file->fd >= 0;
    /* A node that tests the lock holds it for an instant. */
    if (file->is_open)
        file_lock_within(file->fd, 100 * NS_PER_MS);
    return true;
}

static void publish(struct contact_files *files, struct contact_file_lock *file, const char *path)
{
    if (!write_file(files, file, path) && !files->is_optional)
        log_warning("cannot leave a contact file in %s, so other nodes will find this collector "
                    "only with --collector",
                    files->directory);
}

void contact_files_offer(struct contact_files *files)
{
    publish(files, &files->for_any, contact_path(files->directory, NULL).text);
}

static bool is_own(const struct contact_files *files, const char *path)
{
    struct contact found;
    return contact_read(path, &found) && !strcmp(found.addresses, files->contact->addresses);
}

void contact_files_keep_job_file(struct contact_files *files)
{
    struct path vacant = {""};

    if (!files->has_job_file) {
        files->has_job_file = true;
        publish(files, &files->for_job, job_file(files, 0).text);
        return;
    }
    /* Nodes look at the numbered files only if the first exists. */
    bool has_first = file_exists(job_file(files, 0).text);

    for (int i = 0; i < CONTACT_FILES_PER_NAME; i++) {
        struct path path = job_file(files, i);

        if (has_first && is_own(files, path.text))
            return;
        if (!vacant.text[0] && !file_exists(path.text))
            vacant = path;
    }
    if (vacant.text[0])
        write_file(files, &files->for_job, vacant.text);
}

void contact_files_withdraw(struct contact_files *files)
{
    unlock_file(&files->for_any);
    unlock_file(&files->for_job);
    contact_remove(contact_path(files->directory, NULL).text, files->contact);
    for (int i = 0; i < CONTACT_FILES_PER_NAME && files->has_job_file; i++)
        contact_remove(job_file(files, i).text, files->contact);
}
