/* Loads a collector with many node agents, and prints as JSON what they sent and what was planted.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/cli/options.h"
#include "base/log.h"
#include "bench/fleet/node.h"

#define MAX_NODES 4096
#define MAX_RANKS_PER_NODE 16
#define MAX_STEPS 100000
#define MAX_EVENTS 2000 /* so that a node's step fits a batch */
#define FILES_PER_NODE 3
#define SPARE_FILES 64
#define STACK_BYTES (512 << 10)

struct settings {
    struct fleet fleet;
    const char *collector;
    int64_t events, patience_ns;
};

#define AT(member) offsetof(struct settings, member)

static const struct option_spec options[] = {
    {"collector", 0, OPTION_TEXT, AT(collector), "ADDR", "(from " CONTACT_FILE ")"},
    {"job", 0, OPTION_TEXT, AT(fleet.job.name), "NAME", "(fleet)"},
    {"nodes", 0, OPTION_NUMBER, AT(fleet.job.nodes), "N", "each with its own connection (1024)"},
    {"ranks-per-node", 0, OPTION_NUMBER, AT(fleet.job.ranks_per_node), "N", "(8)"},
    {"steps", 0, OPTION_NUMBER, AT(fleet.job.steps), "N", "(8)"},
    {"events", 0, OPTION_NUMBER, AT(events), "N", "of the trace, in each rank's step (40)"},
    {"cut-every", 0, OPTION_NUMBER, AT(fleet.cut_every), "N",
     "every Nth node loses its connection once; 0 never (16)"},
    {"patience", 0, OPTION_DURATION, AT(patience_ns), "TIME",
     "give up so long after the job should have ended (60s)"},
    {"hurry", 0, OPTION_FLAG, AT(fleet.hurries), NULL,
     "make all batches first, then send them at once, without pings"},
    {"discarded", 0, OPTION_FLAG, AT(fleet.discards), NULL, "the server is bench/discard"},
    {0},
};

static const struct command_spec command = {
    "fleet",
    "usage: fleet [options] TRACE\n\nPlays a large job to a collector. Its ranks repeat the "
    "trace's "
    "first step.\n",
    .options = {options},
};

struct member {
    struct fleet_node *node;
    pthread_t thread;
    int (*work)(struct fleet_node *node, struct error *err);
    int rc;
    struct error err;
};

static void *work(void *context)
{
    struct member *member = context;

    member->rc = member->work(member->node, &member->err);
    return NULL;
}

/* Gives the first failure. */
static int run_all(struct member *members, int64_t count,
                   int (*task)(struct fleet_node *, struct error *), struct error *err)
{
    pthread_attr_t small;
    int64_t started = 0;
    int rc = 0;

    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, STACK_BYTES);
    for (; started < count; started++) {
        members[started].work = task;
        if ((rc = -pthread_create(&members[started].thread, &small, work, &members[started])) < 0) {
            error_format(err, "cannot start node %lld: %s", (long long)started, strerror(-rc));
            break;
        }
    }
    pthread_attr_destroy(&small);
    for (int64_t i = 0; i < started; i++) {
        pthread_join(members[i].thread, NULL);
        if (rc == 0 && (rc = members[i].rc) < 0)
            *err = members[i].err;
    }
    return rc;
}

static int check_open_limit(int64_t nodes, struct error *err)
{
    unsigned long long needed = (unsigned long long)nodes * FILES_PER_NODE + SPARE_FILES;
    struct rlimit limit;

    file_raise_open_limit();
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0 || limit.rlim_cur >= needed)
        return 0;
    return error_set(err, -EMFILE,
                     "%lld nodes need %llu open files, and the limit is %llu; raise it with "
                     "'ulimit -Hn', or use fewer nodes",
                     (long long)nodes, needed, (unsigned long long)limit.rlim_cur);
}

static int find_collector(struct settings *s, struct error *err)
{
    if (s->collector)
        return contact_from_addresses(s->collector, &s->fleet.contact, err);
    return contact_read(CONTACT_FILE, &s->fleet.contact)
               ? 0
               : error_set(err, -ENOENT, "there is no " CONTACT_FILE " here; give --collector");
}

static void print_result(const struct fleet_job *job, const struct member *members,
                         int64_t prepared_ns, int64_t played_ns)
{
    struct fleet_tally sum = {0};

    printf("{\"drift_ppb\": [");
    for (int64_t i = 0; i < job->nodes; i++) {
        fleet_node_add_tally(members[i].node, &sum);
        printf("%s%lld", i ? ", " : "", (long long)fleet_clock_drift_ppb(i));
    }
    const struct {
        const char *key;
        int64_t value;
    } facts[] = {
        {"ranks", job->nodes * job->ranks_per_node},
        {"steps", job->steps},
        {"step_ns", job->period_ns},
        {"late_rank", job->late_rank},
        {"link_bytes_per_s", FLEET_RAIL_BYTES_PER_S * job->ranks_per_node},
        {"events", sum.events},
        {"batches", sum.batches},
        {"bytes", sum.bytes},
        {"pings", sum.pings},
        {"resumptions", sum.resumptions},
        {"slowest_receipt_ns", sum.slowest_receipt_ns},
        {"prepared_ns", prepared_ns},
        {"played_ns", played_ns},
    };

    printf("]");
    for (size_t i = 0; i < ARRAY_LEN(facts); i++)
        printf(", \"%s\": %lld", facts[i].key, (long long)facts[i].value);
    printf("}\n");
}

static int play(struct settings *s, struct member *members, struct error *err)
{
    struct fleet *fleet = &s->fleet;
    struct fleet_job *job = &fleet->job;
    int64_t began_ns = clock_now_ns(), length_ns = job->steps * job->period_ns;

    for (int64_t i = 0; i < job->nodes; i++) {
        if (!(members[i].node = fleet_node_create(fleet, i)))
            return error_no_memory(err);
    }
    job->start_ns = MAX(began_ns - length_ns - NS_PER_S, 0);
    fleet->deadline_ns = began_ns + s->patience_ns;
    int rc = run_all(members, job->nodes, fleet_node_prepare, err);
    int64_t ready_ns = clock_now_ns();

    if (!fleet->hurries)
        job->start_ns = ready_ns;
    fleet->deadline_ns = ready_ns + (fleet->hurries ? 0 : length_ns) + s->patience_ns;
    if (rc == 0 && (rc = run_all(members, job->nodes, fleet_node_run, err)) == 0)
        print_result(job, members, ready_ns - began_ns, clock_now_ns() - ready_ns);
    return rc;
}

static int run(struct settings *s, const char *trace, struct error *err)
{
    struct fleet_job *job = &s->fleet.job;
    struct member *members = calloc((size_t)job->nodes, sizeof(*members));
    int rc = members ? check_open_limit(job->nodes, err) : error_no_memory(err);

    job->late_rank = job->nodes * job->ranks_per_node * 5 / 7;
    if (rc == 0)
        rc = find_collector(s, err);
    if (rc == 0)
        rc = fleet_job_load(job, trace, s->events, err);
    if (rc == 0)
        rc = play(s, members, err);
    for (int64_t i = 0; members && i < job->nodes; i++)
        fleet_node_destroy(members[i].node);
    free(members);
    fleet_job_free(job);
    return rc;
}

int main(int argc, char **argv)
{
    static struct settings s = {
        .fleet = {.job = {"fleet", .nodes = 1024, .ranks_per_node = 8, .steps = 8},
                  .cut_every = 16},
        .events = 40,
        .patience_ns = 60 * NS_PER_S,
    };
    const struct fleet_job *job = &s.fleet.job;
    struct operands operands;
    struct error err;
    int status = options_parse(&command, argc, argv, &s, &operands);

    if (status != OPTIONS_PROCEED)
        return status;
    if (operands.count != 1)
        return options_reject(&command, "name one trace");
    if (job->nodes < 2 || job->nodes > MAX_NODES || job->ranks_per_node < 2 ||
        job->ranks_per_node > MAX_RANKS_PER_NODE || !job->steps || job->steps > MAX_STEPS ||
        !s.events || s.events > MAX_EVENTS)
        return options_reject(&command,
                              "it plays 2 to %d nodes of 2 to %d ranks, for 1 to %d steps of 1 to "
                              "%d events",
                              MAX_NODES, MAX_RANKS_PER_NODE, MAX_STEPS, MAX_EVENTS);
    return run(&s, operands.items[0], &err) < 0 ? log_failure(&err) : EXIT_DONE;
}
