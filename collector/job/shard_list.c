#include "collector/job/shard_list.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/net/address.h"
#include "base/text.h"

static int add_address(struct shard_list *shards, char *text, struct error *err)
{
    struct address address;
    int rc = address_parse(text, strlen(text), &address, err);

    if (rc < 0)
        return rc;
    if (!*address.host || !address.port)
        return error_set(err, -EINVAL, "--shards takes HOST or HOST:PORT for each, not '%s'", text);
    if (shards->count == SHARDS_MAX)
        return error_set(err, -EINVAL, "--shards takes at most %d addresses", SHARDS_MAX);
    for (size_t i = 0; i < shards->count; i++) {
        if (!strcmp(shards->addresses[i], text))
            return error_set(err, -EINVAL, "--shards names %s twice", text);
    }
    shards->addresses[shards->count++] = text;
    return 0;
}

static struct address address_at(const struct shard_list *shards, size_t i)
{
    struct address address;
    struct error ignored;

    address_parse(shards->addresses[i], strlen(shards->addresses[i]), &address, &ignored);
    return address;
}

/* Compares host names without their domains. */
static bool is_same_host(const char *a, const char *b)
{
    return strcspn(a, ".") == strcspn(b, ".") && !strncmp(a, b, strcspn(a, "."));
}

static int find_own(struct shard_list *shards, struct error *err)
{
    char host[HOST_NAME_BYTES] = "";
    size_t found = 0;

    gethostname(host, sizeof(host) - 1);
    for (size_t i = 0; i < shards->count; i++) {
        if (is_same_host(address_at(shards, i).host, host) && !found++)
            shards->own = (uint32_t)i;
    }
    return found == 1 ? 0
                      : error_set(err, -EINVAL,
                                  "--shards names this host (%s) %zu times; give its index in the "
                                  "list with --shard, counting from 0",
                                  host, found);
}

/* Takes a number, or NAME-NUMBER, which is how a pod of a StatefulSet is named. */
static int parse_own(struct shard_list *shards, const char *own, struct error *err)
{
    const char *dash = strrchr(own, '-'), *digits = dash && dash != own ? dash + 1 : own;
    int64_t number = text_take_number(&digits);

    if (number < 0 || *digits || number >= (int64_t)shards->count)
        return error_set(
            err, -EINVAL,
            "--shard takes a number from 0 to %zu, or a name that ends in one, not '%s'",
            shards->count - 1, own);
    shards->own = (uint32_t)number;
    return 0;
}

int shard_list_parse(struct shard_list *shards, const char *list, const char *own,
                     struct error *err)
{
    int rc = 0;

    if (!list)
        return own ? error_set(err, -EINVAL, "--shard needs the list of all in --shards") : 0;
    char *rest = shards->addresses[0] = strdup(list);

    if (!rest)
        return error_no_memory(err);
    for (char *text; rc == 0 && (text = strsep(&rest, ","));)
        rc = add_address(shards, text, err);
    if (rc == 0 && shards->count < 2)
        rc = error_set(err, -EINVAL, "--shards takes at least two addresses, joined by commas");
    if (rc < 0)
        return rc;
    return own ? parse_own(shards, own, err) : find_own(shards, err);
}

/* All addresses point into one allocation, which starts at the first. */
void shard_list_free(struct shard_list *shards)
{
    free(shards->addresses[0]);
    *shards = (struct shard_list){0};
}

int shard_list_port(const struct shard_list *shards)
{
    return shards->count ? address_at(shards, shards->own).port : -1;
}
