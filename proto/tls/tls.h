/* TLS settings for all calls between agents, commands and collectors. They live in environment
 * variables, so that helpers inherit them, and the RPC client and server apply them automatically.
 * By default the certificates are derived from the token (see token_certificates.h).
 *
 * A command adds TLS_OPTIONS to its option table, and calls tls_setup() before it starts any
 * work. */
#ifndef PROTO_TLS_TLS_H
#define PROTO_TLS_TLS_H

#include "base/buffer.h"
#include "base/cli/options.h"
#include "proto/tls/token.h"

#define TLS_VARIABLE "CLUSTERTRACE_TLS"
#define TLS_CA_VARIABLE "CLUSTERTRACE_TLS_CA"
#define TLS_CERT_VARIABLE "CLUSTERTRACE_TLS_CERT"
#define TLS_KEY_VARIABLE "CLUSTERTRACE_TLS_KEY"
#define TLS_NAME_VARIABLE "CLUSTERTRACE_TLS_NAME"
#define TLS_MUTUAL_VARIABLE "CLUSTERTRACE_TLS_MUTUAL"

/* The command-line options. NULL leaves the environment variable in force. */
struct tls_flags {
    const char *ca, *cert, *key, *name, *mutual;
    const char *on_or_off;
};

#define TLS_OPTION(at, member, value, help)                                                    \
    {                                                                                          \
        "tls-" #member, 0, OPTION_TEXT, (at) + offsetof(struct tls_flags, member), value, help \
    }

/* Rows of an option table, whose settings have a struct tls_flags at the offset `at`. */
#define TLS_OPTIONS(at)                                                                  \
    {"tls",       0,                                                                     \
     OPTION_TEXT, (at) + offsetof(struct tls_flags, on_or_off),                          \
     "on|off",    "off sends everything unencrypted (on)"},                              \
        TLS_OPTION(at, ca, "FILE",                                                       \
                   "trust certificates from this CA, not those derived from the token"), \
        TLS_OPTION(at, cert, "FILE", "this end's certificate"),                          \
        TLS_OPTION(at, key, "FILE", "its private key"),                                  \
        TLS_OPTION(at, name, "NAME",                                                     \
                   "the name required in the collector's certificate (its host)"),       \
        TLS_OPTION(at, mutual, "yes|no", "whether clients need a certificate too (yes)")

enum tls_role {
    TLS_CLIENT,
    TLS_SERVER,
    TLS_LAUNCHER, /* a server that starts its own clients */
};

enum tls_mode {
    TLS_FROM_TOKEN,
    TLS_FROM_FILES, /* certificates from the user's own CA */
    TLS_OFF,
};

/* The mode that the environment selects. */
enum tls_mode tls_mode(void);

/* Exports the flags, which may be NULL, to the environment, and checks the settings and their
 * files. For a launcher it also sets the OMPI_ forms, which mpirun forwards. Call it before any
 * thread starts. */
int tls_setup(const struct tls_flags *flags, enum tls_role role, struct error *err);

struct tls_settings {
    enum tls_mode mode;
    struct buffer ca, cert, key; /* PEM, and empty where this end uses none */
    const char *name;            /* that the collector's certificate must have, or NULL */
};

/* Loads the settings, reading the files again each time. With NULL for `keys`, it derives no
 * certificates from the token. Call tls_free() even if this fails. */
int tls_load(struct tls_settings *settings, const struct token_keys *keys, enum tls_role role,
             struct error *err);
void tls_free(struct tls_settings *settings);

#endif
