/* The keys that a token stands for. The token itself is never sent. Thread-safe.
 *
 * A collector's token gives a secret, and every key is an HMAC-SHA256 of its purpose under that.
 * One of them is the secret of a job. A job's token holds that secret, the key of all clients and
 * the collector's public key. So its holder can recognise the collector, but can neither pose as it
 * nor make another job's pass. */
#ifndef PROTO_TLS_TOKEN_H
#define PROTO_TLS_TOKEN_H

#include "base/error.h"
#include "base/model/job_identity.h"

#define TOKEN_VARIABLE "CLUSTERTRACE_TOKEN"
#define TOKEN_BYTES 257
#define TOKEN_KEY_BYTES 32

/* Said of a collector, whichever end finds that the tokens differ. */
#define TOKEN_REFUSAL "it refused the token; give both the same " TOKEN_VARIABLE

/* In the place of a job, whose name this cannot be: a token that only sends, and only to a
 * collector of one job. A launcher is given that, since mpirun and srun pass on variables in the
 * clear. */
#define TOKEN_SENDER "@sender"

struct token_text {
    char text[TOKEN_BYTES];
};

struct token_key {
    uint8_t bytes[TOKEN_KEY_BYTES];
};

struct token_keys {
    char job[JOB_NAME_BYTES]; /* the only one that it is for, or empty for a collector's token */
    struct token_key secret;
    struct token_key client;    /* Ed25519, private */
    struct token_key collector; /* Ed25519, public */
};

/* A token that could be guessed takes 0.1 s and 32 MiB, the first time in a process. */
int token_open(const char *token, struct token_keys *out, struct error *err);

/* The private half of keys->collector. Only a collector's token gives it. False, here and below,
 * when out of memory. */
bool token_derive_collector(const struct token_keys *keys, struct token_key *out);

/* What a call shows in the token's place. It names the job, and gives away no other key. */
bool token_make_pass(const struct token_keys *keys, struct token_text *out);

/* Whether a pass comes from the collector's token or from one of its jobs', and if so for what. */
bool token_check_pass(const struct token_keys *keys, const char *pass, char job[JOB_NAME_BYTES]);

/* Both need a collector's token. The second only reads, and only over HTTP. */
int token_for_job(const char *token, const char *job, struct token_text *out, struct error *err);
int token_for_http(const char *token, struct token_text *out, struct error *err);

/* Whether it is a job's token or a sender's, and if so whose. */
bool token_names_job(const char *token, char job[JOB_NAME_BYTES]);

/* -EACCES for a job's token. */
int token_open_as_collector(const char *token, struct token_keys *out, struct error *err);

/* Takes the same time wherever the two differ. */
bool token_equal(const char *given, const char *wanted);

#endif
