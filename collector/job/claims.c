#include "collector/job/claims.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/text.h"
#include "collector/job/job.h"

#define CLAIMS_FILE "claims"

/* The lines of the file. Each ends with a dot, so that a truncated one can be recognised. */
#define GRANT_FORMAT "grant %" PRIx64 " %" PRIx64 " %" PRIx64 " %u %d %u %d"
#define MARK_FORMAT " %" PRIx64
#define END_FORMAT "end %" PRIx64 " %" PRId64 " %d"

/* How far a file's time may lag behind ours, on another host's file system. */
#define FILE_TIME_SLACK_NS (60 * NS_PER_S)

/* One command's granted claim. `launch` is 0 for a node that has claimed nothing. */
struct claim_grant {
    uint64_t stream;
    uint64_t host; /* a hash of the host's name and the claim's `copy` */
    uint64_t launch;
    uint32_t attempt;
    int32_t rank;
    uint32_t size;
    int has_marks; /* only greetings carry marks, not batches */
    uint64_t marks[JOB_MARK_COUNT];
};

struct claimed_attempt {
    uint32_t size;
    bool has_marks;
    uint64_t marks[JOB_MARK_COUNT];
};

struct rank_holder {
    uint64_t stream, host;
};

void claims_free(struct claims *claims)
{
    MAP_EACH (slot, &claims->attempts)
        free(slot->pointer);
    MAP_EACH (slot, &claims->holders)
        free(slot->pointer);
    map_free(&claims->attempts);
    map_free(&claims->holders);
    map_free(&claims->streams);
    map_free(&claims->launches);
    map_free(&claims->launch_marks);
    buffer_free(&claims->unsaved);
    *claims = (struct claims){0};
}

static uint64_t rank_key(const struct claim_grant *grant)
{
    return (uint64_t)grant->attempt << 32 | (uint32_t)grant->rank;
}

static struct claim_grant grant_of(const Ct__Greeting *greeting, const Ct__Claim *claim)
{
    struct claim_grant grant = {greeting->stream,
                                hash_pair(hash_string(greeting->host), claim->copy),
                                claim->launch,
                                claim->attempt,
                                claim->rank,
                                claim->size,
                                .has_marks = claim->rank >= 0};

    for (size_t i = 0; i < MIN(claim->n_marks, JOB_MARK_COUNT); i++) {
        grant.marks[i] = claim->marks[i];
        grant.has_marks |= claim->marks[i] != 0;
    }
    return grant;
}

/* Adds a grant to the tables. If memory runs out, the run merely knows less about its nodes. */
static void take_grant(struct claims *claims, const struct claim_grant *grant)
{
    struct map_slot *stream = map_insert(&claims->streams, grant->stream);

    if (stream)
        stream->number = grant->host;
    if (!grant->launch)
        return;
    struct claimed_attempt *attempt =
        map_find_or_add(&claims->attempts, grant->attempt, sizeof(*attempt));
    struct rank_holder *holder =
        grant->rank < 0 ? NULL
                        : map_find_or_add(&claims->holders, rank_key(grant), sizeof(*holder));

    map_insert(&claims->launches, grant->launch);
    if (grant->marks[JOB_MARK_LAUNCH])
        map_insert(&claims->launch_marks, grant->marks[JOB_MARK_LAUNCH]);
    claims->last_attempt = MAX(claims->last_attempt, grant->attempt);
    if (holder)
        *holder = (struct rank_holder){grant->stream, grant->host};
    if (!attempt)
        return;
    attempt->size = MAX(attempt->size, grant->size);
    attempt->has_marks |= grant->has_marks;
    for (size_t i = 0; i < JOB_MARK_COUNT; i++) {
        if (!attempt->marks[i])
            attempt->marks[i] = grant->marks[i];
    }
}

/* As take_grant(), and queues a line for the file. Ignores a known grant, or one past the
 * limits. */
static void add_grant(struct claims *claims, const struct claim_grant *grant)
{
    bool is_new = !map_find(&claims->streams, grant->stream) ||
                  (grant->launch && !map_find(&claims->launches, grant->launch) &&
                   claims->launches.count < JOB_PROGRESS_MAX_MEMBERS);

    if (!is_new || claims->streams.count > JOB_PROGRESS_MAX_STREAMS)
        return;
    take_grant(claims, grant);
    buffer_printf(&claims->unsaved, GRANT_FORMAT, grant->stream, grant->host, grant->launch,
                  grant->attempt, grant->rank, grant->size, grant->has_marks);
    for (size_t i = 0; i < JOB_MARK_COUNT; i++)
        buffer_printf(&claims->unsaved, MARK_FORMAT, grant->marks[i]);
    buffer_add_string(&claims->unsaved, ".\n");
}

void claims_grant(struct claims *claims, const Ct__Greeting *greeting)
{
    for (size_t i = 0; i < greeting->n_claims; i++) {
        struct claim_grant grant = grant_of(greeting, greeting->claims[i]);

        add_grant(claims, &grant);
    }
    add_grant(claims, &(struct claim_grant){greeting->stream, .rank = -1});
}

static bool is_in_touch(const struct job_stream *stream)
{
    return !stream->idle && !stream->has_left && clock_now_ns() - stream->heard_ns < JOB_SILENT_NS;
}

bool claims_note(struct claims *claims, const struct job_progress *progress, const Ct__Batch *batch)
{
    const struct map_slot *stream = map_find(&claims->streams, batch->stream);
    uint64_t host = stream ? stream->number : 0;
    bool were_free = true;

    for (size_t i = 0; i < batch->n_launches; i++) {
        const Ct__Launch *launch = batch->launches[i];
        struct claim_grant grant = {batch->stream, host, launch->id, launch->attempt,
                                    .rank = (int32_t)launch->rank};

        if (launch->is_launcher || map_find(&claims->launches, launch->id))
            continue;
        const struct rank_holder *holder = map_pointer(&claims->holders, rank_key(&grant));
        const struct job_stream *holding_stream =
            holder ? map_pointer(&progress->streams, holder->stream) : NULL;

        if (holding_stream && holding_stream->id != batch->stream && is_in_touch(holding_stream))
            were_free = false;
        add_grant(claims, &grant);
    }
    return were_free;
}

void claims_end(struct claims *claims, const char *job, bool is_complete)
{
    claims->ended_unix_ns = clock_read_pair().unix_ns;
    claims->is_complete = is_complete;
    buffer_printf(&claims->unsaved, END_FORMAT ".\n", hash_string(job), claims->ended_unix_ns,
                  is_complete);
}

const uint64_t *claims_marks(const struct claims *claims)
{
    const struct claimed_attempt *attempt = map_pointer(&claims->attempts, claims->last_attempt);
    return attempt && attempt->has_marks ? attempt->marks : NULL;
}

bool claims_marks_differ(const uint64_t *a, const uint64_t *b)
{
    for (size_t i = 0; i < JOB_MARK_COUNT; i++) {
        if (a[i] != b[i] && (i == JOB_MARK_LAUNCH || (a[i] && b[i])))
            return true;
    }
    return false;
}

/* Whether the claimed rank belongs to another node. A rank that ended without failing may run a
 * further command on the same host. With `may_move`, as for torchrun, any host may replace one that
 * is out of touch. */
static bool is_rank_taken(const struct claims *claims, const struct job_progress *progress,
                          const struct claim_grant *grant, bool may_move)
{
    const struct rank_holder *holder =
        grant->rank < 0 ? NULL : map_pointer(&claims->holders, rank_key(grant));

    if (!holder)
        return false;
    const struct job_stream *holding_stream = map_pointer(&progress->streams, holder->stream);

    if (!holding_stream || claims->ended_unix_ns)
        return true;
    if (may_move)
        return is_in_touch(holding_stream);
    return !holding_stream->idle || holder->host != grant->host ||
           job_progress_has_failed(progress, grant->attempt, (uint32_t)grant->rank);
}

/* Whether all nodes are in touch and no rank has ended. Such a job cannot have been restarted. */
static bool is_undisturbed(const struct job_progress *progress)
{
    MAP_EACH (slot, &progress->streams) {
        if (!is_in_touch(slot->pointer))
            return false;
    }
    return progress->streams.count && !progress->ended_ranks;
}

static enum claims_fit fit_claim(const struct claims *claims, const struct job_progress *progress,
                                 const struct claim_grant *grant, bool may_move)
{
    const struct claimed_attempt *attempt = map_pointer(&claims->attempts, grant->attempt);
    uint64_t launch_mark = grant->marks[JOB_MARK_LAUNCH];

    if (map_find(&claims->launches, grant->launch))
        return FIT_KNOWN;
    if (map_find(&claims->launch_marks, launch_mark))
        return FIT_SAME_LAUNCH;
    if (!attempt) {
        bool is_restart = grant->attempt > claims->last_attempt;

        if (launch_mark && claims->attempts.count && (!is_restart || is_undisturbed(progress)))
            return FIT_NONE;
        return FIT_POSSIBLE;
    }
    if ((attempt->has_marks && grant->has_marks &&
         claims_marks_differ(attempt->marks, grant->marks)) ||
        (attempt->size && grant->size && attempt->size != grant->size) ||
        is_rank_taken(claims, progress, grant, may_move))
        return FIT_NONE;
    return FIT_POSSIBLE;
}

/* Whether every agent that had not finished has closed its connection. */
static bool was_killed(const struct job_progress *progress)
{
    MAP_EACH (slot, &progress->streams) {
        const struct job_stream *stream = slot->pointer;

        if (!stream->idle && !stream->has_left)
            return false;
    }
    return progress->busy_streams;
}

/* Whether the node started only after the run had been killed or had ended. */
static bool is_too_young(const struct claims *claims, const struct job_progress *progress,
                         int64_t heard_ns, const Ct__Greeting *greeting)
{
    if (claims->ended_unix_ns)
        return greeting->age_ns < clock_read_pair().unix_ns - claims->ended_unix_ns;
    return greeting->n_claims && was_killed(progress) &&
           greeting->age_ns < clock_now_ns() - heard_ns;
}

enum claims_fit claims_fit(const struct claims *claims, const struct job_progress *progress,
                           int64_t heard_ns, const Ct__Greeting *greeting)
{
    enum claims_fit best = FIT_POSSIBLE;
    bool is_refused = false, is_restart = false;

    if (map_find(&claims->streams, greeting->stream) ||
        map_find(&progress->streams, greeting->stream))
        return FIT_KNOWN;
    if (claims->ended_unix_ns && claims->is_complete)
        return FIT_NONE;
    for (size_t i = 0; i < greeting->n_claims; i++) {
        struct claim_grant grant = grant_of(greeting, greeting->claims[i]);
        bool may_move = greeting->claims[i]->is_launcher && !greeting->claims[i]->copy;
        enum claims_fit fit = fit_claim(claims, progress, &grant, may_move);

        best = MAX(best, fit);
        is_refused |= fit == FIT_NONE;
        is_restart |= grant.attempt > claims->last_attempt;
    }
    if (best == FIT_POSSIBLE &&
        (is_refused || (!is_restart && is_too_young(claims, progress, heard_ns, greeting))))
        return FIT_NONE;
    return best;
}

static struct path file_in(const char *store)
{
    return path_format("%s/" CLAIMS_FILE, store);
}

void claims_save(struct claims *claims, const char *store)
{
    /* The newline ends a line that a full disk may have truncated. */
    if (claims->unsaved.size && outputs_append(store, CLAIMS_FILE, "\n", 1) == 0 &&
        outputs_append(store, CLAIMS_FILE, claims->unsaved.data, claims->unsaved.size) == 0)
        buffer_free(&claims->unsaved);
}

/* Reads the file into `claims`. Returns the hash of the job's name, or 0 if the run never ended. */
static uint64_t read_file(struct claims *claims, const char *store)
{
    FILE *file = fopen(file_in(store).text, "re");
    uint64_t job = 0;
    char line[256];

    _Static_assert(JOB_MARK_COUNT == 4, "a line has each mark");
    while (file && fgets(line, sizeof(line), file)) {
        struct claim_grant grant = {0};
        int is_complete = 0;

        if (!text_ends_with(line, ".\n"))
            continue;
        if (sscanf(line, GRANT_FORMAT MARK_FORMAT MARK_FORMAT MARK_FORMAT MARK_FORMAT,
                   &grant.stream, &grant.host, &grant.launch, &grant.attempt, &grant.rank,
                   &grant.size, &grant.has_marks, &grant.marks[0], &grant.marks[1], &grant.marks[2],
                   &grant.marks[3]) == 11)
            take_grant(claims, &grant);
        else if (sscanf(line, END_FORMAT, &job, &claims->ended_unix_ns, &is_complete) == 3)
            claims->is_complete = is_complete;
    }
    if (file)
        fclose(file);
    return job;
}

void claims_load(struct claims *claims, const char *store)
{
    read_file(claims, store);
    claims->ended_unix_ns = 0;
}

enum claims_fit claims_fit_store(const char *store, const Ct__Greeting *greeting)
{
    struct claims claims = {0};
    enum claims_fit fit = FIT_NONE;

    if (read_file(&claims, store) == hash_string(greeting->job))
        fit = claims_fit(&claims, &(struct job_progress){0}, 0, greeting);
    claims_free(&claims);
    return fit;
}

bool claims_may_have_met(const char *store, const Ct__Greeting *greeting)
{
    struct stat status;

    return stat(file_in(store).text, &status) == 0 &&
           clock_read_pair().unix_ns - clock_timespec_ns(status.st_mtim) - FILE_TIME_SLACK_NS <
               greeting->age_ns;
}

void claims_remove(const char *store)
{
    unlink(file_in(store).text);
}
