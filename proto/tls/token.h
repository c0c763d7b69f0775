/* Derives keys and credentials from a token. The token itself is never sent. Thread-safe.
 *
 * A collector's token yields a master secret, and each key is the HMAC-SHA256 of its purpose under
 * that secret. One such key is the secret of each job. A job's token contains that job's secret,
 * the private key that all clients share, and the collector's public key. So its holder can
 * authenticate the collector, but can neither impersonate it nor make calls for another job. */
#ifndef PROTO_TLS_TOKEN_H
#define PROTO_TLS_TOKEN_H

#include "base/error.h"
#include "base/model/job_identity.h"

#define TOKEN_VARIABLE "CLUSTERTRACE_TOKEN"
#define TOKEN_BYTES 257
#define TOKEN_KEY_BYTES 32

/* The error for mismatched tokens, whichever end detects it. "It" is the collector. */
#define TOKEN_REFUSAL "it refused the token; give both the same " TOKEN_VARIABLE

/* A reserved job name, for a token that can only send events, and only to a single-job collector.
 * Launchers get this token, since mpirun and srun forward variables unencrypted. */
#define TOKEN_SENDER "@sender"

struct token_text {
    char text[TOKEN_BYTES];
};

struct token_key {
    uint8_t bytes[TOKEN_KEY_BYTES];
};

struct token_keys {
    char job[JOB_NAME_BYTES]; /* the job that it is restricted to; empty for a collector's token */
    struct token_key secret;
    struct token_key client;    /* Ed25519, private */
    struct token_key collector; /* Ed25519, public */
};

/* Derives the keys of any kind of token. For a guessable one, such as a password, this takes 0.1 s
 * and 32 MiB the first time in a process. */
int token_open(const char *token, struct token_keys *out, struct error *err);

/* Derives the private half of keys->collector, which needs a collector's token. This and the next
 * function return false when out of memory. */
bool token_derive_collector(const struct token_keys *keys, struct token_key *out);

/* Makes the pass: the credential that each call carries instead of the token. It names the job, and
 * reveals no key. */
bool token_make_pass(const struct token_keys *keys, struct token_text *out);

/* Whether a pass derives from the collector's token or from one of its jobs' tokens. If so, `job`
 * is that job, or empty. */
bool token_check_pass(const struct token_keys *keys, const char *pass, char job[JOB_NAME_BYTES]);

/* Derive a token for one job, and a read-only token for HTTP. Both need a collector's token. */
int token_for_job(const char *token, const char *job, struct token_text *out, struct error *err);
int token_for_http(const char *token, struct token_text *out, struct error *err);

/* Whether this is a job's token. If so, `job` is its name, which may be TOKEN_SENDER. */
bool token_names_job(const char *token, char job[JOB_NAME_BYTES]);

/* token_open(), but fails with -EACCES for a job's token. */
int token_open_as_collector(const char *token, struct token_keys *out, struct error *err);

/* Compares secrets in constant time, so that timing does not reveal where they differ. */
bool token_equal(const char *given, const char *wanted);

#endif
