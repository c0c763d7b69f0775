#include "base/model/job_identity.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/array.h"
#include "base/hash.h"
#include "base/model/torchrun_attempt.h"
#include "base/model/torchrun_command.h"

/* The first match wins, so inner launchers come first: torchrun under srun sets the variables of
 * both. */
static const struct launcher_variables {
    const char *rank, *size, *local_size;
    bool starts_tasks; /* it sets the variables for each task, never for a whole container */
} launchers[] = {
    {"CLUSTERTRACE_RANK", "CLUSTERTRACE_SIZE", NULL, false},
    {"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", false},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", true},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", true},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", NULL, true},
};

static const char *variable(const char *name)
{
    const char *value = name ? getenv(name) : NULL;
    return value && *value ? value : NULL;
}

static int number(const char *name, int otherwise)
{
    const char *text = variable(name);
    char *end;

    if (!text)
        return otherwise;
    long value = strtol(text, &end, 10);
    return *end || value < 0 || value >= JOB_MAX_RANKS ? otherwise : (int)value;
}

const char *job_setting(const char *name)
{
    char forwarded[64];

    snprintf(forwarded, sizeof(forwarded), "OMPI_%s", name);
    return variable(name) ? variable(name) : variable(forwarded);
}

static int find_attempt(void)
{
    int given = number("CLUSTERTRACE_ATTEMPT", -1);
    int restarts = number("TORCHELASTIC_RESTART_COUNT", -1);

    if (given >= 0)
        return given;
    /* A job that Slurm has requeued may be restarted by torchrun as well. */
    return number("SLURM_RESTART_COUNT", 0) + (restarts < 0 ? 0 : torchrun_attempt_count(restarts));
}

static struct job_place place_in_environment(void)
{
    struct job_place place = {.rank = -1, .attempt = find_attempt(), .one_node = true};

    /* In the launcher itself, a rank from the environment is only the node's number. */
    if (variable(JOB_LAUNCHER_VARIABLE) && !variable("TORCHELASTIC_RUN_ID"))
        return place;
    for (size_t i = 0; i < ARRAY_LEN(launchers) && place.rank < 0; i++)
        if ((place.rank = number(launchers[i].rank, -1)) >= 0) {
            place.size = number(launchers[i].size, 0);
            place.one_node = place.size == 1 || place.size == number(launchers[i].local_size, -1);
        }
    return place;
}

struct job_place job_place(void)
{
    struct job_place place = place_in_environment();

    /* A launcher has no rank even if gpuagent did not start it, as in a pod of a PyTorchJob. */
    if (place.rank >= 0 && !variable("TORCHELASTIC_RUN_ID") && torchrun_command_is_launcher())
        return (struct job_place){.rank = -1, .attempt = place.attempt, .one_node = true};
    return place;
}

static bool parent_has(const char *name)
{
    FILE *file = fopen(path_format("/proc/%d/environ", getppid()).text, "re");
    size_t capacity = 0, size = strlen(name);
    char *entry = NULL;
    bool found = false;

    while (file && !found && getdelim(&entry, &capacity, '\0', file) > 0)
        found = !strncmp(entry, name, size) && entry[size] == '=';
    free(entry);
    if (file)
        fclose(file);
    return found;
}

struct job_place job_place_as_task(void)
{
    for (const struct launcher_variables *each = launchers; each < launchers + ARRAY_LEN(launchers);
         each++) {
        struct job_place place = {.rank = number(each->rank, -1), .size = number(each->size, 0)};

        if (each->starts_tasks && place.rank >= 0)
            return place.rank < place.size && !parent_has(each->rank) ? place
                                                                      : (struct job_place){0};
    }
    return (struct job_place){0};
}

uint64_t job_open_mpi_key(void)
{
    /* Open MPI 4 may reuse its PMIx namespace between runs, so prefer its random key. Open MPI 5
     * has only the namespace, which is unique there. */
    const char *key = variable("OMPI_MCA_orte_precondition_transports");

    if (!key)
        key = variable("PMIX_NAMESPACE");
    return key && variable("OMPI_COMM_WORLD_RANK") ? hash_string(key) : 0;
}

/* Keeps a name that is safe as it is. Any other is cleaned and gets a hash, so that two different
 * names never become the same. */
static void make_safe(char name[JOB_NAME_BYTES], const char *given)
{
    size_t size = 0;

    for (const char *c = given; *c && size < JOB_NAME_BYTES - 1; c++) {
        if (isascii(*c) && (isalnum(*c) || strchr("._-", *c)))
            name[size++] = *c;
    }
    name[size] = '\0';
    if (!strcmp(name, given))
        return;
    size = MIN(size, JOB_NAME_BYTES - 24);
    snprintf(name + size, JOB_NAME_BYTES - size, "-%08x", (unsigned)hash_string(given));
}

static void from_hash(char name[JOB_NAME_BYTES], const char *kind, uint64_t hash)
{
    snprintf(name, JOB_NAME_BYTES, "%s-%012llx", kind, (unsigned long long)(hash >> 16));
}

uint64_t job_launch_key(int tasks)
{
    const char *slurm_job = variable("SLURM_JOB_ID"), *slurm_step = variable("SLURM_STEP_ID");

    if (job_open_mpi_key())
        return number("OMPI_COMM_WORLD_SIZE", -1) == tasks ? job_open_mpi_key() : 0;
    if (slurm_job && slurm_step && number("SLURM_STEP_NUM_TASKS", -1) == tasks)
        return hash_pair(hash_string(slurm_job), hash_string(slurm_step));
    return 0;
}

bool job_is_alone(void)
{
    struct job_place place = place_in_environment();

    /* A batch script has Slurm's rank 0, although it is not one of several ranks. */
    return place.rank < 0 || place.size == 1 ||
           (!place.size && !variable("SLURM_STEP_ID") && !variable("RANK") &&
            !variable("CLUSTERTRACE_RANK"));
}

bool job_is_loopback(const char *host)
{
    static const char *const names[] = {"localhost",  "localhost.", "localhost.localdomain",
                                        "localhost4", "localhost6", "ip6-localhost",
                                        "0.0.0.0",    "0",          "::1",
                                        "[::1]",      "::",         "[::]"};

    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        if (!strcasecmp(host, names[i]))
            return true;
    }
    return !strncmp(host, "127.", strlen("127.")) && !host[strspn(host, "0123456789.")];
}

struct path job_rendezvous_host(const char *host)
{
    struct path own;

    /* Read from /proc, to keep the set of system calls that the probe makes small. */
    if (!job_is_loopback(host) ||
        file_read_text("/proc/sys/kernel/hostname", own.text, sizeof(own.text)) < 0)
        return path_format("%s", host);
    own.text[strcspn(own.text, "\n")] = '\0';
    return own;
}

void job_name(char name[JOB_NAME_BYTES])
{
    const char *given = job_setting("CLUSTERTRACE_JOB");
    const char *slurm_job = variable("SLURM_JOB_ID"), *slurm_step = variable("SLURM_STEP_ID");
    const char *address = variable("MASTER_ADDR"), *port = variable("MASTER_PORT");
    struct job_place place = place_in_environment();

    /* Open MPI comes before Slurm: under mpirun in a batch script, only the remote ranks are in a
     * Slurm step. */
    if (given)
        make_safe(name, given);
    else if (job_open_mpi_key())
        from_hash(name, "mpi", job_open_mpi_key());
    else if (job_is_alone())
        from_hash(name, "run", hash_random());
    else if (slurm_job && slurm_step)
        make_safe(name, path_format("slurm-%s.%s", slurm_job, slurm_step).text);
    else if (address && port)
        make_safe(name, path_format("%s-%s", job_rendezvous_host(address).text, port).text);
    else
        from_hash(name, "job",
                  hash_pair(hash_string(path_absolute(".").text),
                            (uint64_t)(place.one_node ? getppid() : -place.size)));
}

void job_name_for_launcher(char name[JOB_NAME_BYTES], const char *rendezvous)
{
    bool has_outer = job_open_mpi_key() || number("SLURM_STEP_NUM_TASKS", 0) > 1;

    if (job_setting("CLUSTERTRACE_JOB") || (rendezvous && has_outer))
        job_name(name);
    else if (rendezvous)
        make_safe(name, rendezvous);
    else
        from_hash(name, "run", hash_random());
}
