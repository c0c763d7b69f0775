/* Looks for the collector as agent/uplink/discovery.c does, but only pings it: a greeting would
 * bind it to the doctor's job. */
#include <unistd.h>

#include "agent/doctor/check.h"
#include "base/array.h"
#include "base/text.h"
#include "proto/shards.h"

#define PING_TIMEOUT_MS 2000
#define PING_COUNT 20
#define PING_FOR_NS NS_PER_S

/* Beyond this, whole collectives fit inside the error. */
#define SLOW_ROUND_TRIP_NS (5 * NS_PER_MS)

struct reach {
    struct rpc_channel *channel;
    struct endpoint endpoint;
    int64_t round_trip_ns; /* the shortest so far */
    int64_t ahead_ns;      /* our clock minus the collector's, by that ping */
};

static int ping(struct reach *reach, struct error *err)
{
    Ct__PingRequest request = CT__PING_REQUEST__INIT;
    void *message = NULL;
    int64_t sent_ns = clock_now_ns();
    int rc = rpc_call(reach->channel, METHOD_PING, &request, &ct__ping_reply__descriptor, &message,
                      PING_TIMEOUT_MS, err);
    int64_t round_trip_ns = clock_now_ns() - sent_ns;
    const Ct__PingReply *reply = message;

    if (rc == 0 && round_trip_ns < reach->round_trip_ns) {
        reach->round_trip_ns = round_trip_ns;
        reach->ahead_ns = sent_ns + round_trip_ns / 2 - reply->received_ns;
    }
    if (rc == 0 && *reply->refusal)
        rc = error_set(err, -EMFILE, "%s", reply->refusal);
    message_free(message);
    return rc;
}

/* Whether a collector was reached, and has given its reason. */
static bool is_refusal(int rc)
{
    return rc == -EACCES || rc == -ENOTSUP || rc == -EMFILE;
}

static int try_contact(const struct contact *contact, struct reach *reach, struct error *err)
{
    struct endpoint endpoints[ADDRESS_MAX_COUNT];
    size_t count = address_resolve_list(contact->addresses, endpoints);
    int rc = error_set(err, -ENOENT, "its host name is unknown here");

    for (size_t i = 0; i < count && rc < 0 && !is_refusal(rc); i++) {
        *reach = (struct reach){rpc_channel_open(&endpoints[i], contact->token), endpoints[i],
                                INT64_MAX, 0};
        rc = reach->channel ? ping(reach, err) : error_no_memory(err);
        if (rc < 0)
            rpc_channel_close(reach->channel);
    }
    if (rc < 0)
        error_format(err, "cannot use the collector at %.*s: %s",
                     (int)strcspn(contact->addresses, ","), contact->addresses, err->message);
    return rc;
}

static struct finding answers(const struct reach *reach)
{
    return finding_make(VERDICT_OK, "%s answers", endpoint_format(&reach->endpoint).text);
}

/* A node needs two of the shards: its own, and for the clock the first, at which this leaves it. */
static int try_shards(const struct contact *contact, struct reach *reach, struct error *err)
{
    struct shard_link link = {reach->channel, reach->endpoint};
    struct shard_question question = {.timeout_ms = PING_TIMEOUT_MS};
    Ct__ShardsReply *reply = NULL;
    struct contact shard = *contact;
    char host[HOST_NAME_BYTES];
    int rc = 0;

    if (shard_ask(&link, &question, &reply, err) < 0)
        return try_contact(contact, reach, err);
    clock_host_name(host);
    const uint32_t needed[] = {shard_of(host, reply->n_addresses), 0};

    for (size_t i = 0; i < ARRAY_LEN(needed) && reply->n_addresses && rc == 0; i++) {
        rpc_channel_close(reach->channel);
        text_copy(shard.addresses, sizeof(shard.addresses), reply->addresses[needed[i]]);
        if ((rc = try_contact(&shard, reach, err)) < 0)
            error_format(err, "%s; it is shard %u, which this node needs for its %s", err->message,
                         needed[i], i ? "clock" : "events");
    }
    message_free(reply);
    return rc;
}

static int reach_collector(const struct contact *contact, struct reach *reach, struct error *err)
{
    int rc = try_contact(contact, reach, err);

    return rc < 0 ? rc : try_shards(contact, reach, err);
}

static struct finding try_given(const struct contact *given, struct reach *reach)
{
    struct error err;
    int rc = reach_collector(given, reach, &err);

    if (rc == 0)
        return answers(reach);
    if (is_refusal(rc))
        return finding_make(VERDICT_FAILED, "%s", err.message);
    return finding_make(VERDICT_FAILED,
                        "%s; check the address, start it there with `collector --listen :PORT`, "
                        "and open that port in the firewall",
                        err.message);
}

static struct finding without_collector(const char *why)
{
    struct path program = path_beside_program("collector");
    struct job_place place = job_place();

    if (place.rank <= 0 && access(program.text, X_OK) < 0)
        return finding_make(VERDICT_FAILED, "%s, and %s cannot be started; keep it beside gpuagent",
                            why, program.text);
    return finding_make(VERDICT_SKIPPED, "%s, so rank 0 will start one%s", why,
                        place.one_node ? ""
                                       : "; to check the way there, run `collector` in this "
                                         "directory first");
}

static struct finding find(const struct destination *destination, struct reach *reach)
{
    char job[JOB_NAME_BYTES], allowed[JOB_NAME_BYTES];
    struct finding finding = without_collector("none was named or has left a contact file here");
    struct contact contact;
    struct error err;

    job_name(job);
    if (token_names_job(destination->given.token, allowed) && strcmp(allowed, job) != 0 &&
        strcmp(allowed, TOKEN_SENDER) != 0)
        return finding_make(
            VERDICT_FAILED,
            "the token is only for the job %s, and this is %s; unset CLUSTERTRACE_JOB", allowed,
            job);
    if (destination->given.addresses[0])
        return try_given(&destination->given, reach);
    for (int any_job = 0; any_job <= 1; any_job++) {
        struct path file = contact_path(destination->directory.text, any_job ? NULL : job);

        if (!contact_read(file.text, &contact))
            continue;
        if (contact.job[0] && strcmp(contact.job, job) != 0) {
            finding = without_collector("the one here serves another job");
            continue;
        }
        if (reach_collector(&contact, reach, &err) == 0)
            return answers(reach);
        /* On one node the job gets a collector of its own. A remote node may get none. */
        finding = finding_make(job_place().rank > 0 ? VERDICT_FAILED : VERDICT_WARNING,
                               "%s; if it has ended, run `rm %s`, or else open its port in the "
                               "firewall",
                               err.message, path_shortened(file.text));
    }
    return finding;
}

struct finding check_collector(const struct exam *exam)
{
    struct reach reach = {0};

    return find(exam->destination, &reach);
}

struct finding check_clock_offset(const struct exam *exam)
{
    struct reach reach = {0};
    struct finding found = find(exam->destination, &reach);
    int64_t deadline_ns = clock_now_ns() + PING_FOR_NS;
    struct error ignored;

    if (found.verdict != VERDICT_OK)
        return found;
    for (int i = 0; i < PING_COUNT && clock_now_ns() < deadline_ns; i++)
        ping(&reach, &ignored);

    bool slow = reach.round_trip_ns > SLOW_ROUND_TRIP_NS;
    return finding_make(
        slow ? VERDICT_WARNING : VERDICT_OK,
        "%+.6f s from the collector's, with a round trip of %s%s",
        (double)reach.ahead_ns / NS_PER_S, text_duration((double)reach.round_trip_ns).text,
        slow ? ", which makes alignment coarse; run the collector nearer the job" : "");
}
