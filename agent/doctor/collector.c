/* Checks that the job's collector can be reached, and measures our clock against it. It only pings
 * the collector, since a greeting would bind that to the doctor's job. */
#include <unistd.h>

#include "agent/doctor/check.h"
#include "base/array.h"
#include "base/text.h"
#include "proto/ping.h"
#include "proto/shards.h"

#define PING_TIMEOUT_MS 2000
#define PING_COUNT 20
#define PING_FOR_NS NS_PER_S

/* With a longer round trip, the alignment error can exceed a whole collective. */
#define SLOW_ROUND_TRIP_NS (5 * NS_PER_MS)

/* Also fails, with -EBUSY, if the collector has no room for another node. */
static int try_contact(const struct contact *contact, struct rpc_link *link, struct error *err)
{
    Ct__PingRequest request = CT__PING_REQUEST__INIT;
    struct first_call call = {METHOD_PING, &request, &ct__ping_reply__descriptor,
                              .timeout_ms = PING_TIMEOUT_MS};
    int rc = locate_connect(link, contact, &call, err);
    const Ct__PingReply *reply = call.reply;

    if (rc == 0 && *reply->refusal)
        rc = locate_name_in_error(contact, error_set(err, -EBUSY, "%s", reply->refusal), err);
    message_free(call.reply);
    return rc;
}

static struct check_result answers(const struct rpc_link *link)
{
    return check_result(VERDICT_OK, "%s answers", endpoint_format(&link->endpoint).text);
}

/* Connects to the collector. With shards, a node needs two: its own for events, and the first for
 * the clock. The link is left at the first. */
static int reach_collector(const struct contact *contact, struct rpc_link *link, struct error *err)
{
    struct shard_request params = {.timeout_ms = PING_TIMEOUT_MS};
    Ct__ShardsReply *reply = NULL;
    char host[HOST_NAME_BYTES];
    int rc = try_contact(contact, link, err);

    if (rc < 0)
        return rc;
    if (shard_ask(link, &params, &reply, err) < 0)
        return try_contact(contact, link, err);
    clock_host_name(host);
    const uint32_t needed[] = {shard_of(host, reply->n_addresses), 0};

    for (size_t i = 0; i < ARRAY_LEN(needed) && reply->n_addresses && rc == 0; i++) {
        struct contact shard = contact_at(contact, reply->addresses[needed[i]]);

        locate_close(link);
        if ((rc = try_contact(&shard, link, err)) < 0)
            error_format(err, "%s; it is shard %u, which this node needs for its %s", err->message,
                         needed[i], i ? "clock" : "events");
    }
    message_free(reply);
    return rc;
}

static struct check_result try_given(const struct contact *given, struct rpc_link *link)
{
    struct error err;
    int rc = reach_collector(given, link, &err);

    if (rc == 0)
        return answers(link);
    if (locate_is_refusal(rc))
        return check_result(VERDICT_FAILED, "%s", err.message);
    return check_result(VERDICT_FAILED,
                        "%s; check the address, start it there with `collector --listen :PORT`, "
                        "and open that port in the firewall",
                        err.message);
}

static struct check_result without_collector(const char *why)
{
    struct path program = path_beside_program("collector");
    struct job_place place = job_place();

    if (place.rank <= 0 && access(program.text, X_OK) < 0)
        return check_result(VERDICT_FAILED, "%s, and %s cannot be started; keep it beside gpuagent",
                            why, program.text);
    return check_result(VERDICT_SKIPPED, "%s, so rank 0 will start one%s", why,
                        place.one_node ? ""
                                       : "; to test the connection to it, run `collector` in this "
                                         "directory first");
}

static struct check_result find(const struct destination *destination, struct rpc_link *link)
{
    char job[JOB_NAME_BYTES], allowed[JOB_NAME_BYTES];
    struct check_result result =
        without_collector("none was named or has left a contact file here");
    struct contact_search search = {job, destination->directory.text,
                                    .timeline = destination->timeline.text};
    struct contact contact;
    struct error err;

    job_name(job);
    if (token_names_job(destination->given.token, allowed) && strcmp(allowed, job) != 0 &&
        strcmp(allowed, TOKEN_SENDER) != 0)
        return check_result(
            VERDICT_FAILED,
            "the token is only for the job %s, and this is %s; unset CLUSTERTRACE_JOB", allowed,
            job);
    if (destination->given.addresses[0])
        return try_given(&destination->given, link);
    while (locate_next_file(&search)) {
        if (!contact_read(search.path.text, &contact))
            continue;
        if (contact.job[0] && strcmp(contact.job, job) != 0) {
            result = without_collector("the one here serves another job");
            continue;
        }
        if (reach_collector(&contact, link, &err) == 0)
            return answers(link);
        /* Rank 0's node would start a collector of its own, but another node may be left without
         * one. */
        result = check_result(job_place().rank > 0 ? VERDICT_FAILED : VERDICT_WARNING,
                              "%s; if it has ended, run `rm %s`, or else open its port in the "
                              "firewall",
                              err.message, path_shortened(search.path.text));
    }
    return result;
}

struct check_result check_collector(const struct checked_run *plan)
{
    return find(plan->destination, &(struct rpc_link){0});
}

struct check_result check_clock_offset(const struct checked_run *plan)
{
    struct rpc_link link = {0};
    struct check_result found = find(plan->destination, &link);
    int64_t deadline_ns = clock_now_ns() + PING_FOR_NS;
    int64_t round_trip_ns = INT64_MAX, ahead_ns = 0;
    struct ping ping;

    if (found.verdict != VERDICT_OK)
        return found;
    /* The shortest round trip gives the best estimate of our clock minus the collector's. */
    for (int i = 0; i < PING_COUNT && clock_now_ns() < deadline_ns; i++) {
        if (ping_call(link.channel, PING_TIMEOUT_MS, &ping) &&
            ping.returned_ns - ping.sent_ns < round_trip_ns) {
            round_trip_ns = ping.returned_ns - ping.sent_ns;
            ahead_ns = ping.sent_ns + round_trip_ns / 2 - ping.received_ns;
        }
    }
    if (round_trip_ns == INT64_MAX)
        return check_result(VERDICT_FAILED,
                            "the collector has stopped answering; check the network");

    bool slow = round_trip_ns > SLOW_ROUND_TRIP_NS;
    const char *advice =
        slow ? ", which makes alignment coarse; run the collector nearer the job" : "";

    return check_result(slow ? VERDICT_WARNING : VERDICT_OK,
                        "%+.6f s from the collector's, with a round trip of %s%s",
                        (double)ahead_ns / NS_PER_S, text_duration((double)round_trip_ns).text,
                        advice);
}
