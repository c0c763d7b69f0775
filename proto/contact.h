/* A contact is what a client needs to use a collector: its addresses and its token. It comes from a
 * contact file, which the collector writes, or from the environment. proto/locate.h searches for
 * one and connects. Thread-safe, as long as the environment does not change. */
#ifndef PROTO_CONTACT_H
#define PROTO_CONTACT_H

#include "base/file.h"
#include "base/model/job_identity.h"
#include "proto/tls/token.h"

#define CONTACT_FILE "clustertrace.contact"
#define CONTACT_ADDRESS_VARIABLE "CLUSTERTRACE_COLLECTOR"
#define CONTACT_TOKEN_VARIABLE TOKEN_VARIABLE
#define CONTACT_TOKEN_FILE_VARIABLE "CLUSTERTRACE_TOKEN_FILE"

/* A node agent starts a collector as `collector SELF_START_ARGUMENT JOB CONTACT_DIRECTORY TIMELINE
 * LISTEN_ADDRESS`. That writes any messages for the user to SELF_START_FD, and then its contact. */
#define SELF_START_ARGUMENT "--for-agent"
#define SELF_START_FD 3

struct contact {
    char addresses[2048]; /* comma-separated */
    char token[TOKEN_BYTES];
    char job[JOB_NAME_BYTES]; /* empty until the collector has a job */
};

/* The path of one job's contact file, or with NULL of the file for any job. */
struct path contact_path(const char *directory, const char *job);

/* Jobs that run at once under one name each get a numbered file. Number 0 is contact_path()'s. */
#define CONTACT_FILES_PER_NAME 8
struct path contact_job_path(const char *directory, const char *job, int number);

/* A contact as lines of KEY=VALUE. Parsing ignores other lines, and fails without addresses or a
 * token. */
struct contact_text {
    char text[4096];
};

struct contact_text contact_format(const struct contact *contact);
bool contact_parse(struct contact_text lines, struct contact *contact);

/* Reads a contact file. Returns 1, or 0 if it is missing or incomplete. Returns -EPERM if another
 * user owns it or could have written it, since whoever writes the file receives the trace. */
int contact_load(const char *path, struct contact *contact, struct error *err);

/* contact_load() without the error: true if it returns 1. */
bool contact_read(const char *path, struct contact *contact);

/* Writes a contact file atomically, readable only by this user. */
int contact_write(const char *path, const struct contact *contact, struct error *err);

/* Removes the file, unless another collector has replaced it. */
void contact_remove(const char *path, const struct contact *contact);

/* Reads the token from CLUSTERTRACE_TOKEN, or else from the file that CLUSTERTRACE_TOKEN_FILE
 * names. Returns 1 if there is one, 0 if not, or an error. */
int contact_token_from_environment(struct contact *contact, struct error *err);

/* The same for a collector, which also refuses a job's token, since it cannot derive its keys from
 * one. */
int contact_own_token_from_environment(struct contact *contact, struct error *err);

/* Makes the contact of a collector that the user has named. Fails unless the environment has a
 * token. */
int contact_from_addresses(const char *addresses, struct contact *contact, struct error *err);

/* Gives the contact a new token of 128 random bits. */
void contact_make_token(struct contact *contact);

/* A copy with other addresses, as for another shard of the same collector. */
struct contact contact_at(const struct contact *contact, const char *addresses);

#endif
