#include "agent/launcher.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/array.h"
#include "base/file.h"
#include "base/job_command.h"
#include "base/text.h"
#include "proto/address.h"

enum setting {
    NODES,
    NODE_RANK,
    MASTER_ADDRESS,
    MASTER_PORT,
    BACKEND,
    ENDPOINT,
    RUN_ID,
    CONFIGURATION,
    STANDALONE,
    FIRST_FLAG = STANDALONE,
};

/* In the order of enum setting. From FIRST_FLAG on, they are all the options that take no value. */
static const struct option {
    const char *name, *otherwise;
} options[] = {
    {"nnodes", "1"},          {"node-rank", "0"},          {"master-addr", "127.0.0.1"},
    {"master-port", "29500"}, {"rdzv-backend", "static"},  {"rdzv-endpoint", ""},
    {"rdzv-id", "none"},      {"rdzv-conf", ""},           {"standalone", "0"},
    {"module", "0"},          {"no-python", "0"},          {"run-path", "0"},
    {"use-env", "0"},         {"virtual-local-rank", "0"}, {"help", "0"},
};

#define OPTION_COUNT ARRAY_LEN(options)

static const char *from_environment(const struct option *option)
{
    struct path name = path_format("PET_%s", option->name);

    for (char *c = name.text; *c; c++)
        *c = (char)(*c == '-' ? '_' : toupper(*c));
    const char *value = getenv(name.text);

    return value ? value : option->otherwise;
}

/* An underscore is a dash, and a name may be cut short. Returns OPTION_COUNT for any other. */
static size_t find_option(const char *given, size_t size)
{
    for (size_t i = 0; i < OPTION_COUNT; i++) {
        size_t same = 0;

        while (same < size && options[i].name[same] == (given[same] == '_' ? '-' : given[same]))
            same++;
        if (same == size)
            return i;
    }
    return OPTION_COUNT;
}

/* Stops at the script, whose options are its own. */
static void read_options(char *const *words, const char *values[OPTION_COUNT])
{
    for (size_t i = 0; i < OPTION_COUNT; i++)
        values[i] = from_environment(&options[i]);
    for (; *words && (*words)[0] == '-' && strcmp(*words, "--") != 0; words++) {
        const char *name = text_after(*words, "--"), *equals = strchr(*words, '=');

        if (!name) {
            words += words[1] && (!strcmp(*words, "-r") || !strcmp(*words, "-t"));
            continue;
        }
        size_t found = find_option(name, strcspn(name, "="));
        bool is_flag = found >= FIRST_FLAG && found < OPTION_COUNT;
        const char *value = equals ? equals + 1 : is_flag ? "1" : *++words;

        if (!value)
            return;
        if (found < OPTION_COUNT)
            values[found] = value;
    }
}

/* Only an address of this host can be bound. */
static bool is_this_host(const char *endpoint)
{
    struct address address;
    struct endpoint local;
    struct error ignored;

    if (address_parse(endpoint, strlen(endpoint), &address, &ignored) < 0)
        return false;
    address.port = 0;
    if (address_resolve_local(&address, &local, &ignored) < 0)
        return false;
    int fd = endpoint_bind(&local, SOCK_DGRAM);

    if (fd >= 0)
        close(fd);
    return fd >= 0;
}

static bool is_zero(const char *number)
{
    return *number && !number[strspn(number, "0")];
}

static bool is_first_node(const char *const values[OPTION_COUNT])
{
    const char *is_host = strstr(values[CONFIGURATION], "is_host=");
    struct job_place outer = job_place();

    if (!strcmp(values[BACKEND], "static"))
        return is_zero(values[NODE_RANK]);
    /* The others number their nodes only once they have met. */
    if (outer.size > 1)
        return outer.rank == 0;
    if (is_host)
        return strspn(is_host + strlen("is_host="), "1tTyY");
    return is_this_host(values[ENDPOINT]);
}

static struct path name_rendezvous(const char *const values[OPTION_COUNT])
{
    struct path name = *values[ENDPOINT]
                           ? path_format("%s", values[ENDPOINT])
                           : path_format("%s:%s", values[MASTER_ADDRESS], values[MASTER_PORT]);
    char *colon = strrchr(name.text, ':');

    if (colon)
        *colon = '-';
    return strcmp(values[RUN_ID], "none") ? path_format("%s-%s", name.text, values[RUN_ID]) : name;
}

bool launcher_recognise(char *const command[], struct launcher *out)
{
    char *const *arguments = job_command_launcher_arguments(command);
    const char *values[OPTION_COUNT];

    if (!arguments)
        return false;
    read_options(arguments, values);
    /* An elastic job has MIN:MAX. */
    const char *colon = strchr(values[NODES], ':'), *most = colon ? colon + 1 : values[NODES];

    out->one_node = !is_zero(values[STANDALONE]) || text_take_number(&most) == 1;
    out->is_first = out->one_node || is_first_node(values);
    job_name_for_launcher(out->job, out->one_node ? NULL : name_rendezvous(values).text);
    return true;
}
