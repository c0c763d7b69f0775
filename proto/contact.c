#include "proto/contact.h"

#include <ctype.h>
#include <stdio.h>
#include <unistd.h>

#include "base/array.h"
#include "base/hash.h"
#include "base/text.h"

struct path contact_path(const char *directory, const char *job)
{
    return path_format("%s/" CONTACT_FILE "%s%s", directory, job ? "." : "", job ? job : "");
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

bool contact_read(const char *path, struct contact *contact)
{
    struct contact_text lines;

    file_read_text(path, lines.text, sizeof(lines.text));
    return contact_parse(lines, contact);
}

int contact_write(const char *path, const struct contact *contact, struct error *err)
{
    struct contact_text lines = contact_format(contact);
    return file_replace(path, lines.text, strlen(lines.text), 0600, err);
}

void contact_remove(const char *path, const struct contact *contact)
{
    struct contact found;

    if (contact_read(path, &found) && !strcmp(found.addresses, contact->addresses))
        unlink(path);
}

int contact_token_from_environment(struct contact *contact, struct error *err)
{
    const char *token = job_setting(CONTACT_TOKEN_VARIABLE);

    if (!token)
        return 0;
    /* A token that was read from a file often ends with its line's end. */
    size_t size = strlen(token);
    while (size && isspace((unsigned char)token[size - 1]))
        size--;
    bool valid = size && size < TOKEN_BYTES;

    for (size_t i = 0; i < size; i++)
        valid &= token[i] >= ' ' && token[i] <= '~';
    if (!valid)
        return error_set(err, -EINVAL,
                         CONTACT_TOKEN_VARIABLE " must be 1 to %d printable ASCII characters",
                         TOKEN_BYTES - 1);
    text_copy(contact->token, size + 1, token);
    return 1;
}

void contact_make_token(struct contact *contact)
{
    snprintf(contact->token, sizeof(contact->token), "%016llx%016llx",
             (unsigned long long)hash_random(), (unsigned long long)hash_random());
}
