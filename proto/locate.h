/* Finds a collector and connects to it. Node agents, gpuagent --doctor, the user's commands and
 * shards all do so through this module.
 *
 * A collector that the user has named comes first. Otherwise the caller tries the contact files
 * that locate_next_file() lists. A file's token is used only with the addresses in that same file,
 * and no token is ever sent (see proto/tls/token.h).
 *
 * Thread-safe for separate links and searches. Connecting blocks. */
#ifndef PROTO_LOCATE_H
#define PROTO_LOCATE_H

#include "proto/contact.h"
#include "proto/rpc_client.h"

/* Set `job`, `directory` and perhaps `timeline`; the rest starts as zeroes. */
struct contact_search {
    const char *job, *directory;
    const char *timeline; /* the output file, whose directory is searched too; or NULL */
    /* Set this after a job's file has led to no usable collector, to go on with the files of other
     * running jobs of the same name in that directory. */
    bool tries_same_name;
    struct path path; /* the current file, which need not exist */
    int place, number;
};

/* Moves search->path on to the next contact file, and returns false after the last. The order is
 * the job's own file in `directory`, the same beside `timeline`, and the file for any job. */
bool locate_next_file(struct contact_search *search);

/* A channel to one address of a collector. All zeroes is closed. */
struct rpc_link {
    struct rpc_channel *channel;
    struct endpoint endpoint;
};

void locate_close(struct rpc_link *link);

/* The first RPC on a new link, which shows whether a usable collector is at that address. */
struct first_call {
    const char *method;
    void *request;
    const ProtobufCMessageDescriptor *reply_type;
    int timeout_ms; /* for each address */
    int retry_ms;   /* if not 0, the first address that timed out gets a second try this long */
    /* Optional. Updates the request just before it goes to each address. */
    void (*prepare)(void *request, const struct endpoint *endpoint);
    void *reply; /* set on success; the caller frees it with message_free() */
};

/* Whether `rc` means that a collector was reached and refused: it has another job, token, version
 * or TLS setting. Its other addresses would give the same answer. */
static inline bool locate_is_refusal(int rc)
{
    return rc == -EBUSY || rc == -EACCES || rc == -ENOTSUP;
}

/* Tries each of a collector's comma-separated addresses until one accepts or refuses the call.
 * Leaves `link` open only on success. Fails as the last call did, or with -EHOSTUNREACH. */
int locate_dial(struct rpc_link *link, const char *addresses, const char *token,
                struct first_call *call, struct error *err);

/* locate_dial() for a contact, with the collector's address in the error message. */
int locate_connect(struct rpc_link *link, const struct contact *contact, struct first_call *call,
                   struct error *err);

/* Puts "cannot use the collector at ADDRESS" before the message, and returns `rc`. */
int locate_name_in_error(const struct contact *contact, int rc, struct error *err);

#endif
