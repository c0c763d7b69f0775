#include "proto/locate.h"

/* In the order of the search. */
enum {
    PLACE_DIRECTORY = 1,
    PLACE_BESIDE_TIMELINE,
    PLACE_ANY_JOB,
};

bool locate_next_file(struct contact_search *search)
{
    bool stays = search->tries_same_name && search->place != PLACE_ANY_JOB;

    if (!stays || ++search->number == CONTACT_FILES_PER_NAME) {
        search->tries_same_name = false;
        search->number = 0;
        search->place++;
    }
    if (search->place == PLACE_DIRECTORY) {
        search->path = contact_job_path(search->directory, search->job, search->number);
    } else if (search->place == PLACE_BESIDE_TIMELINE && search->timeline) {
        struct path directory = path_directory(search->timeline);

        search->path = contact_job_path(directory.text, search->job, search->number);
    } else if (search->place <= PLACE_ANY_JOB) {
        search->place = PLACE_ANY_JOB;
        search->path = contact_path(search->directory, NULL);
    }
    return search->place <= PLACE_ANY_JOB;
}

void locate_close(struct rpc_link *link)
{
    rpc_channel_close(link->channel);
    link->channel = NULL;
}

static int try_endpoint(struct rpc_link *link, const struct endpoint *endpoint, const char *token,
                        struct first_call *call, int timeout_ms, struct error *err)
{
    *link = (struct rpc_link){rpc_channel_open(endpoint, token), *endpoint};
    if (!link->channel)
        return error_no_memory(err);
    if (call->prepare)
        call->prepare(call->request, endpoint);

    int rc = rpc_call(link->channel, call->method, call->request, call->reply_type, &call->reply,
                      timeout_ms, err);

    if (rc < 0)
        locate_close(link);
    return rc;
}

int locate_dial(struct rpc_link *link, const char *addresses, const char *token,
                struct first_call *call, struct error *err)
{
    struct endpoint endpoints[ADDRESS_MAX_COUNT], *slow = NULL;
    size_t count = address_resolve_list(addresses, endpoints);
    int rc = error_set(err, -EHOSTUNREACH, "its host name is unknown here");

    for (size_t i = 0; i < count && rc < 0 && !locate_is_refusal(rc); i++) {
        rc = try_endpoint(link, &endpoints[i], token, call, call->timeout_ms, err);
        if (rc == -ETIMEDOUT && !slow)
            slow = &endpoints[i];
    }
    if (slow && call->retry_ms && (rc == -ETIMEDOUT || rc == -ECONNREFUSED))
        rc = try_endpoint(link, slow, token, call, call->retry_ms, err);
    return rc;
}

int locate_connect(struct rpc_link *link, const struct contact *contact, struct first_call *call,
                   struct error *err)
{
    int rc = locate_dial(link, contact->addresses, contact->token, call, err);

    return rc < 0 ? locate_name_in_error(contact, rc, err) : 0;
}

int locate_name_in_error(const struct contact *contact, int rc, struct error *err)
{
    return error_set(err, rc, "cannot use the collector at %.*s: %s",
                     (int)strcspn(contact->addresses, ","), contact->addresses, err->message);
}
