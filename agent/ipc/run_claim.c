#include "agent/ipc/run_claim.h"

#include <ctype.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/probe/ring.h"
#include "base/clock.h"
#include "base/hash.h"
#include "base/net/local_socket.h"
#include "base/text.h"

#define MAX_JOBS_OF_ONE_NAME 1024
#define SCRIPT_BYTES (64 << 10)

void run_claim_mark_rendezvous(struct run_claim *claim, const char *host, const char *port,
                               const char *id)
{
    struct path name = job_rendezvous_host(host);
    bool is_number = strchr(name.text, ':') || !name.text[strspn(name.text, "0123456789.")];

    /* Nodes may write a host's name with or without its domain. */
    if (!is_number)
        name.text[strcspn(name.text, ".")] = '\0';
    for (char *c = name.text; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    claim->marks[is_number ? JOB_MARK_HOST_NUMBER : JOB_MARK_HOST_NAME] = hash_string(name.text);
    claim->marks[JOB_MARK_PORT] = hash_pair(hash_string(port), hash_string(id));
}

static bool names_launcher(const char *text)
{
    return strstr(text, "torchrun") || strstr(text, "torch.distributed.run") ||
           strstr(text, "torch.distributed.launch");
}

/* Whether the file is a shell script that mentions torchrun. Other kinds of program do not count,
 * since they often mention it in a comment. */
static bool is_script_around_launcher(const char *path)
{
    static char text[SCRIPT_BYTES];
    struct stat status;

    if (stat(path, &status) < 0 || !S_ISREG(status.st_mode) ||
        (!text_ends_with(path, ".sh") && !(status.st_mode & S_IXUSR)) ||
        file_read_text(path, text, sizeof(text)) < 0)
        return false;
    bool has_shell = text_after(text, "#!") && memmem(text, strcspn(text, "\n"), "sh", 2);

    return (has_shell || text_ends_with(path, ".sh")) && names_launcher(text);
}

/* Such a command has no rank, and may still be one of a job's several nodes. */
static bool may_run_launcher(char *const command[])
{
    for (char *const *word = command; *word; word++) {
        if (names_launcher(*word) || is_script_around_launcher(*word))
            return true;
    }
    return false;
}

struct run_claim run_claim_for_command(char *const command[])
{
    const char *host = getenv("MASTER_ADDR"), *port = getenv("MASTER_PORT");
    struct job_place place = job_place();
    struct run_claim claim = {.rank = place.rank, .size = place.size, .attempt = place.attempt};
    bool has_rendezvous = host && *host && port && *port;

    if (job_is_alone() && job_setting("CLUSTERTRACE_JOB") && may_run_launcher(command))
        return (struct run_claim){.rank = -1, .attempt = place.attempt};
    claim.marks[JOB_MARK_LAUNCH] = job_launch_key(place.size);
    if (claim.marks[JOB_MARK_LAUNCH])
        return claim;
    if (has_rendezvous)
        run_claim_mark_rendezvous(&claim, host, port, "");
    /* A command without a rank is a job of its own, unless it names a rendezvous on another
     * host. */
    if (job_is_alone() && place.size != 1) {
        claim.rank = -1;
        if (!has_rendezvous || job_is_loopback(host))
            claim.marks[JOB_MARK_LAUNCH] = hash_random();
    }
    return claim;
}

/* Uses an abstract socket name as a lock: only one process can bind it, and it is released however
 * that process ends. Returns false if another has it. */
static bool lock_rank(uint64_t name, int *rank_lock)
{
    *rank_lock = local_socket_bind(local_socket_address(name), SOCK_STREAM);
    return *rank_lock >= 0 || errno != EADDRINUSE;
}

uint64_t run_claim_choose_agent(struct run_claim *claim, const char *job, int *rank_lock)
{
    uint64_t port = claim->marks[JOB_MARK_PORT], copy = 0;
    uint64_t parts[] = {hash_string(job),      geteuid(),
                        clock_identity(),      port,
                        (uint64_t)claim->rank, (uint64_t)claim->attempt};

    *rank_lock = -1;
    if (claim->marks[JOB_MARK_LAUNCH])
        return claim->marks[JOB_MARK_LAUNCH];
    /* If this rank is already running here, it belongs to another job, unless it started this
     * command. */
    if (claim->rank >= 0 && !getenv(RING_DIRECTORY_VARIABLE)) {
        while (copy < MAX_JOBS_OF_ONE_NAME &&
               !lock_rank(hash_pair(hash_bytes(parts, sizeof(parts)), copy), rank_lock))
            copy++;
    }
    claim->copy = (int)copy;
    return hash_pair(port, copy);
}
