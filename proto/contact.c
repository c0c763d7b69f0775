#include "proto/contact.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/net/address.h"
#include "base/process/descriptor.h"
#include "base/text.h"

struct path contact_path(const char *directory, const char *job)
{
    if (!job)
        return path_format("%s/" CONTACT_FILE, directory);
    return path_format("%s/" CONTACT_FILE ".%s", directory, job);
}

struct path contact_job_path(const char *directory, const char *job, int number)
{
    struct path own = contact_path(directory, job);
    return number ? path_format("%s+%d", own.text, number) : own;
}

static void take_value(const char *line, const char *key, char *out, size_t capacity)
{
    if (!strncmp(line, key, strlen(key)))
        text_copy(out, capacity, line + strlen(key));
}

struct contact_text contact_format(const struct contact *contact)
{
    struct contact_text lines;

    snprintf(lines.text, sizeof(lines.text), "addresses=%s\ntoken=%s\njob=%s\n", contact->addresses,
             contact->token, contact->job);
    return lines;
}

bool contact_parse(struct contact_text lines, struct contact *contact)
{
    char *rest = lines.text;

    *contact = (struct contact){0};
    for (const char *line; (line = strsep(&rest, "\r\n"));) {
        take_value(line, "addresses=", contact->addresses, sizeof(contact->addresses));
        take_value(line, "token=", contact->token, sizeof(contact->token));
        take_value(line, "job=", contact->job, sizeof(contact->job));
    }
    return contact->addresses[0] && contact->token[0];
}

static int check_trust(const char *path, const struct stat *status, struct error *err)
{
    if (status->st_uid != geteuid() && status->st_uid != 0)
        return error_set(err, -EPERM,
                         "%s belongs to another user (%u), so it is not trusted; have it removed, "
                         "or name the collector with --collector",
                         path, status->st_uid);
    if (status->st_mode & (S_IWGRP | S_IWOTH))
        return error_set(err, -EPERM,
                         "other users can write %s, so it is not trusted; remove it, or name the "
                         "collector with --collector",
                         path);
    return 0;
}

int contact_load(const char *path, struct contact *contact, struct error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY), rc = 0;
    struct contact_text lines = {""};
    struct stat status;

    if (fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
        (rc = check_trust(path, &status, err)) == 0)
        file_read_at(fd, lines.text, sizeof(lines.text) - 1, 0);
    descriptor_close(&fd);
    return contact_parse(lines, contact) ? 1 : rc;
}

bool contact_read(const char *path, struct contact *contact)
{
    struct error ignored;
    return contact_load(path, contact, &ignored) > 0;
}

/* Writes a randomly named file and renames it. file_replace() on `path` itself would follow a link
 * or write into a pipe, and in a shared directory another user may have put either there. */
int contact_write(const char *path, const struct contact *contact, struct error *err)
{
    struct contact_text lines = contact_format(contact);
    struct path unguessable = path_format("%s/.clustertrace-%016llx.tmp", path_directory(path).text,
                                          (unsigned long long)hash_random());
    int rc = file_replace(unguessable.text, lines.text, strlen(lines.text), 0600, err);

    if (rc < 0)
        return error_set(err, rc, "cannot write %s: %s", path, strerror(-rc));
    if (rename(unguessable.text, path) == 0)
        return 0;
    rc = error_system(err, "cannot write %s", path);
    unlink(unguessable.text);
    return rc;
}

void contact_remove(const char *path, const struct contact *contact)
{
    struct contact found;

    if (contact_read(path, &found) && !strcmp(found.addresses, contact->addresses))
        unlink(path);
}

static int take_token(const char *token, const char *source, struct contact *contact,
                      struct error *err)
{
    /* An editor or a paste may have put a byte order mark and white space around it. */
    if (text_after(token, TEXT_UTF8_BOM))
        token += strlen(TEXT_UTF8_BOM);
    while (isspace((unsigned char)*token))
        token++;
    size_t size = strlen(token);
    while (size && isspace((unsigned char)token[size - 1]))
        size--;
    bool valid = size && size < TOKEN_BYTES;

    for (size_t i = 0; i < size; i++)
        valid &= token[i] >= ' ' && token[i] <= '~';
    if (!valid)
        return error_set(err, -EINVAL, "%s must be one line of 1 to %d printable ASCII characters",
                         source, TOKEN_BYTES - 1);
    text_copy(contact->token, size + 1, token);
    return 1;
}

int contact_token_from_environment(struct contact *contact, struct error *err)
{
    const char *token = job_setting(CONTACT_TOKEN_VARIABLE);
    const char *file = job_setting(CONTACT_TOKEN_FILE_VARIABLE);
    char text[2 * TOKEN_BYTES];
    struct contact found;

    if (token)
        return take_token(token, CONTACT_TOKEN_VARIABLE, contact, err);
    if (!file)
        return 0;
    if (contact_read(file, &found))
        return take_token(found.token, file, contact, err);
    int rc = file_read_text(file, text, sizeof(text));

    if (rc < 0)
        return error_set(
            err, -EINVAL, "cannot read %s, which " CONTACT_TOKEN_FILE_VARIABLE " names: %s", file,
            rc == -ESPIPE ? "it is a pipe, and several processes must read it" : strerror(-rc));
    return take_token(text, path_format("the token in %s", file).text, contact, err);
}

int contact_own_token_from_environment(struct contact *contact, struct error *err)
{
    struct token_keys keys;
    int found = contact_token_from_environment(contact, err);
    int rc = found > 0 ? token_open_as_collector(contact->token, &keys, err) : 0;

    return rc < 0 ? rc : found;
}

int contact_from_addresses(const char *addresses, struct contact *contact, struct error *err)
{
    int rc = address_check_list(addresses, err);

    if (rc == 0 && (rc = contact_token_from_environment(contact, err)) == 0)
        return error_set(err, -EINVAL,
                         "the collector at %s needs its token; set " CONTACT_TOKEN_VARIABLE
                         " or " CONTACT_TOKEN_FILE_VARIABLE
                         " for both, and have any mpirun forward it with -x",
                         addresses);
    text_copy(contact->addresses, sizeof(contact->addresses), addresses);
    return rc < 0 ? rc : 0;
}

void contact_make_token(struct contact *contact)
{
    snprintf(contact->token, sizeof(contact->token), "%016llx%016llx",
             (unsigned long long)hash_random(), (unsigned long long)hash_random());
}

struct contact contact_at(const struct contact *contact, const char *addresses)
{
    struct contact copy = *contact;

    text_copy(copy.addresses, sizeof(copy.addresses), addresses);
    return copy;
}
