#include "agent/launch/detect_torchrun.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/array.h"
#include "base/hash.h"
#include "base/model/torchrun_command.h"
#include "base/net/address.h"
#include "base/text.h"

enum torchrun_setting {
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

/* torchrun's options and their defaults, in the order of enum torchrun_setting. The rows from
 * FIRST_FLAG on are all of its options that take no value. */
static const struct torchrun_option {
    const char *name, *otherwise;
} options[] = {
    {"nnodes", "1"},          {"node-rank", "0"},          {"master-addr", "127.0.0.1"},
    {"master-port", "29500"}, {"rdzv-backend", "static"},  {"rdzv-endpoint", ""},
    {"rdzv-id", "none"},      {"rdzv-conf", ""},           {"standalone", "0"},
    {"module", "0"},          {"no-python", "0"},          {"run-path", "0"},
    {"use-env", "0"},         {"virtual-local-rank", "0"}, {"help", "0"},
};

#define OPTION_COUNT ARRAY_LEN(options)
#define C10D_DEFAULT_PORT "29400"

static const char *from_environment(const struct torchrun_option *option)
{
    struct path name = path_format("PET_%s", option->name);

    for (char *c = name.text; *c; c++)
        *c = (char)(*c == '-' ? '_' : toupper(*c));
    const char *value = getenv(name.text);

    return value ? value : option->otherwise;
}

/* Looks up an option as argparse does: '_' equals '-', and a prefix is enough. Returns OPTION_COUNT
 * if it is unknown. */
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

/* Parses torchrun's options. It stops at the script, since the options after that are the
 * script's. */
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
        const char *value = "1";

        if (equals)
            value = equals + 1;
        else if (!is_flag)
            value = *++words;

        if (!value)
            return;
        if (found < OPTION_COUNT)
            values[found] = value;
    }
}

static bool is_this_host(const char *endpoint)
{
    struct address address;
    struct endpoint local;
    struct error ignored;

    return address_parse(endpoint, strlen(endpoint), &address, &ignored) == 0 &&
           address_is_own(&address, &local);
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
    /* The other backends number their nodes only after the rendezvous. */
    if (outer.size > 1)
        return outer.rank == 0;
    if (is_host)
        return strspn(is_host + strlen("is_host="), "1tTyY");
    return is_this_host(values[ENDPOINT]);
}

struct torchrun_rendezvous {
    struct path host, port; /* the port is empty if it was left out */
    const char *id;
};

static struct torchrun_rendezvous find_rendezvous(const char *const values[OPTION_COUNT])
{
    struct torchrun_rendezvous found = {path_format("%s", values[MASTER_ADDRESS]),
                                        path_format("%s", values[MASTER_PORT]), values[RUN_ID]};
    const char *endpoint = values[ENDPOINT], *colon = strrchr(endpoint, ':');

    if (*endpoint) {
        bool has_port = colon && !strchr(colon, ']');
        size_t host_bytes = has_port ? (size_t)(colon - endpoint) : strlen(endpoint);

        found.host = path_format("%.*s", (int)host_bytes, endpoint);
        found.port = path_format("%s", has_port ? colon + 1 : "");
    }
    return found;
}

static struct path name_rendezvous(const struct torchrun_rendezvous *rendezvous, bool names_host)
{
    struct path name = names_host ? job_rendezvous_host(rendezvous->host.text) : rendezvous->host;

    if (rendezvous->port.text[0])
        name = path_format("%s-%s", name.text, rendezvous->port.text);
    return strcmp(rendezvous->id, "none") ? path_format("%s-%s", name.text, rendezvous->id) : name;
}

static struct run_claim claim_among_nodes(const char *const values[OPTION_COUNT],
                                          const struct torchrun_job *launcher,
                                          const struct torchrun_rendezvous *rendezvous, int nodes)
{
    bool is_static = !strcmp(values[BACKEND], "static");
    const char *node_rank = values[NODE_RANK], *port = rendezvous->port.text;
    int64_t node_number = text_take_number(&node_rank);
    struct run_claim claim = {.rank = launcher->is_first ? 0 : -1, .size = nodes};

    if (is_static)
        claim.rank = (int)MIN(node_number, JOB_MAX_RANKS);
    /* An elastic job may gain nodes from another srun. */
    if (!strchr(values[NODES], ':'))
        claim.marks[JOB_MARK_LAUNCH] = job_launch_key(nodes);
    if (!claim.marks[JOB_MARK_LAUNCH])
        run_claim_mark_rendezvous(&claim, rendezvous->host.text, *port ? port : C10D_DEFAULT_PORT,
                                  rendezvous->id);
    return claim;
}

bool detect_torchrun(char *const command[], struct torchrun_job *out)
{
    char *const *arguments = torchrun_command_launcher_arguments(command);
    const char *values[OPTION_COUNT];

    if (!arguments)
        return false;
    read_options(arguments, values);
    /* An elastic job has MIN:MAX. */
    const char *colon = strchr(values[NODES], ':'), *most = colon ? colon + 1 : values[NODES];
    int64_t given_nodes = text_take_number(&most);
    int nodes = (int)CLAMP(given_nodes, 0, JOB_MAX_RANKS);
    struct torchrun_rendezvous rendezvous = find_rendezvous(values);
    /* With is_host, the address may differ between nodes, so it cannot identify the job. */
    bool names_host = !strstr(values[CONFIGURATION], "is_host=");

    out->one_node = !is_zero(values[STANDALONE]) || nodes == 1;
    out->is_first = out->one_node || is_first_node(values);
    job_name_for_launcher(out->job,
                          out->one_node ? NULL : name_rendezvous(&rendezvous, names_host).text);
    if (out->one_node)
        out->claim = (struct run_claim){.marks[JOB_MARK_LAUNCH] = hash_random()};
    else
        out->claim = claim_among_nodes(values, out, &rendezvous, nodes);
    if (!names_host)
        out->claim.marks[JOB_MARK_HOST_NAME] = out->claim.marks[JOB_MARK_HOST_NUMBER] = 0;
    out->claim.is_launcher = true;
    out->claim.attempt = job_place().attempt;
    return true;
}
