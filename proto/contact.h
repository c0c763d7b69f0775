/* How an agent reaches a collector: its addresses and token, from a file or the environment. */
#ifndef PROTO_CONTACT_H
#define PROTO_CONTACT_H

#include "base/file.h"
#include "base/model/job_identity.h"
#include "proto/tls/token.h"

#define CONTACT_FILE "clustertrace.contact"
#define CONTACT_ADDRESS_VARIABLE "CLUSTERTRACE_COLLECTOR"
#define CONTACT_TOKEN_VARIABLE TOKEN_VARIABLE
#define CONTACT_TOKEN_FILE_VARIABLE "CLUSTERTRACE_TOKEN_FILE"

/* How a node agent starts a collector: this, then the job, the directory for the contact file, the
 * timeline and the address to listen on. On the descriptor, the collector writes its messages and
 * then its contact. */
#define SELF_START_ARGUMENT "--for-agent"
#define SELF_START_FD 3

struct contact {
    char addresses[2048]; /* comma-separated */
    char token[TOKEN_BYTES];
    char job[JOB_NAME_BYTES]; /* empty until the collector has one */
};

/* The file of one job, or with NULL the one for any job. */
struct path contact_path(const char *directory, const char *job);

/* Collectors of jobs that have one name take a file each. Number 0 is the job's own. */
#define CONTACT_FILES_PER_NAME 8
struct path contact_job_path(const char *directory, const char *job, int number);

/* A contact as lines of KEY=VALUE. Parsing passes over other lines, and fails if one is missing. */
struct contact_text {
    char text[4096];
};

struct contact_text contact_format(const struct contact *contact);
bool contact_parse(struct contact_text lines, struct contact *contact);

/* Returns 1, or 0 if the file is missing or incomplete. -EPERM for one that another user owns or
 * could have written, since whoever writes it receives the trace. */
int contact_load(const char *path, struct contact *contact, struct error *err);

/* Whether contact_load() gives 1. */
bool contact_read(const char *path, struct contact *contact);

/* Private to the user, and whole or absent at any moment. */
int contact_write(const char *path, const struct contact *contact, struct error *err);

/* Removes the file, unless another collector has replaced it. */
void contact_remove(const char *path, const struct contact *contact);

/* Copies the token from its variable, or else from the file that the other names. Returns 1 if
 * there is one, 0 if not, or an error. */
int contact_token_from_environment(struct contact *contact, struct error *err);

/* The same for a collector's own token, from which it must be able to derive its keys. */
int contact_own_token_from_environment(struct contact *contact, struct error *err);

/* For a collector that the user names. The token must be in the environment. */
int contact_from_addresses(const char *addresses, struct contact *contact, struct error *err);

/* Gives the contact a new token of 128 random bits. */
void contact_make_token(struct contact *contact);

/* A copy with other addresses, as for another shard of the same collector. */
struct contact contact_at(const struct contact *contact, const char *addresses);

#endif
