#include "proto/tls/token.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <pthread.h>
#include <stdio.h>

#include "base/array.h"
#include "base/text.h"

/* Agents and collectors of all releases must agree on everything that is derived here. */
#define SALT "clustertrace token 1"

/* scrypt's cost: 128 * N * r bytes, which is 32 MiB. */
#define SCRYPT_N (1 << 15)
#define SCRYPT_R 8
#define SCRYPT_MAX_BYTES (64 << 20)

#define HEX_DIGITS "0123456789abcdef"
#define KEY_DIGITS (2 * (size_t)TOKEN_KEY_BYTES)

/* 128 bits, as in the tokens that a collector makes. */
#define RANDOM_DIGITS 32

/* A job's token is this, the job, a colon, and its keys in base64. */
#define JOB_PREFIX "job:"
#define JOB_KEYS 3
#define JOB_KEYS_CHARACTERS (JOB_KEYS * TOKEN_KEY_BYTES / 3 * 4)

/* The size of the cache of derived keys. An agent may try the tokens of several contact files in
 * turn. */
#define REMEMBERED_TOKENS 8

struct key_text {
    char text[KEY_DIGITS + 1];
};

static struct key_text format_key(const struct token_key *key)
{
    struct key_text hex = {""};

    for (size_t i = 0; i < TOKEN_KEY_BYTES; i++) {
        hex.text[2 * i] = HEX_DIGITS[key->bytes[i] >> 4];
        hex.text[2 * i + 1] = HEX_DIGITS[key->bytes[i] & 15];
    }
    return hex;
}

static size_t count_digits(const char *text)
{
    size_t count = strspn(text, HEX_DIGITS);

    return text[count] ? 0 : count;
}

/* Splits JOB:REST, and returns the rest or NULL. */
static const char *take_job(const char *text, char job[JOB_NAME_BYTES])
{
    size_t size = strcspn(text, ":");

    if (!text[size] || size >= JOB_NAME_BYTES)
        return NULL;
    text_copy(job, size + 1, text);
    return text + size + 1;
}

static bool parse_job_token(const char *token, struct token_keys *out)
{
    const char *named = text_after(token, JOB_PREFIX);
    const char *encoded = named ? take_job(named, out->job) : NULL;
    struct token_key held[JOB_KEYS];

    if (!encoded || !out->job[0] || strlen(encoded) != JOB_KEYS_CHARACTERS ||
        EVP_DecodeBlock((unsigned char *)held, (const unsigned char *)encoded,
                        JOB_KEYS_CHARACTERS) != sizeof(held))
        return false;
    out->secret = held[0];
    out->client = held[1];
    out->collector = held[2];
    return true;
}

bool token_names_job(const char *token, char job[JOB_NAME_BYTES])
{
    struct token_keys keys;
    bool is_jobs = parse_job_token(token, &keys);

    text_copy(job, JOB_NAME_BYTES, is_jobs ? keys.job : "");
    return is_jobs;
}

static bool authenticate(const void *key, size_t key_bytes, const char *text, struct token_key *out)
{
    return HMAC(EVP_sha256(), key, (int)key_bytes, (const unsigned char *)text, strlen(text),
                out->bytes, NULL);
}

static bool derive(const struct token_keys *keys, const char *purpose, struct token_key *out)
{
    return authenticate(keys->secret.bytes, TOKEN_KEY_BYTES, purpose, out);
}

bool token_derive_collector(const struct token_keys *keys, struct token_key *out)
{
    return derive(keys, "collector", out);
}

/* Anyone who can connect sees the collector's public key, and can test guesses against it offline.
 * So scrypt makes each guess costly, unless the token looks like 128 or more random bits. */
static bool make_secret(const char *token, struct token_key *out)
{
    if (count_digits(token) >= RANDOM_DIGITS)
        return authenticate(SALT, strlen(SALT), token, out);
    return EVP_PBE_scrypt(token, strlen(token), (const unsigned char *)SALT, strlen(SALT), SCRYPT_N,
                          SCRYPT_R, 1, SCRYPT_MAX_BYTES, out->bytes, TOKEN_KEY_BYTES) == 1;
}

static bool make_keys(const char *token, struct token_keys *out)
{
    size_t size_bytes = TOKEN_KEY_BYTES;
    struct token_key private;

    *out = (struct token_keys){.job = ""};
    if (!make_secret(token, &out->secret) || !derive(out, "client", &out->client) ||
        !token_derive_collector(out, &private))
        return false;
    EVP_PKEY *pair =
        EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, NULL, private.bytes, TOKEN_KEY_BYTES);
    bool is_made =
        pair && EVP_PKEY_get_raw_public_key(pair, out->collector.bytes, &size_bytes) == 1;

    EVP_PKEY_free(pair);
    return is_made;
}

static bool recall_or_make_keys(const char *token, struct token_keys *out)
{
    static struct {
        struct token_text token;
        struct token_keys keys;
    } known[REMEMBERED_TOKENS];
    static size_t count;

    for (size_t i = 0; i < MIN(count, ARRAY_LEN(known)); i++) {
        if (token_equal(token, known[i].token.text)) {
            *out = known[i].keys;
            return true;
        }
    }
    if (!make_keys(token, out))
        return false;
    size_t slot = count++ % ARRAY_LEN(known);

    text_copy(known[slot].token.text, TOKEN_BYTES, token);
    known[slot].keys = *out;
    return true;
}

int token_open(const char *token, struct token_keys *out, struct error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

    if (parse_job_token(token, out))
        return 0;
    pthread_mutex_lock(&lock);
    bool is_made = recall_or_make_keys(token, out);
    pthread_mutex_unlock(&lock);

    if (!is_made)
        return error_set(err, -ENOMEM,
                         "cannot derive keys from the token; that takes 32 MiB of memory, and an "
                         "OpenSSL that allows scrypt and Ed25519");
    return 0;
}

int token_open_as_collector(const char *token, struct token_keys *out, struct error *err)
{
    int rc = token_open(token, out, err);

    if (rc == 0 && !strcmp(out->job, TOKEN_SENDER))
        return error_set(err, -EACCES,
                         "the token is a launcher's, and this needs the collector's own");
    if (rc == 0 && out->job[0])
        return error_set(err, -EACCES,
                         "the token is only for the job %s, and this needs the collector's own",
                         out->job);
    return rc;
}

/* Derives a job's keys from the collector's. An empty job name gives the collector's own. */
static bool narrow(const struct token_keys *keys, const char *job, struct token_keys *out)
{
    char purpose[sizeof(JOB_PREFIX) + JOB_NAME_BYTES];

    *out = *keys;
    if (!*job)
        return true;
    text_copy(out->job, sizeof(out->job), job);
    snprintf(purpose, sizeof(purpose), JOB_PREFIX "%s", out->job);
    return derive(keys, purpose, &out->secret);
}

bool token_make_pass(const struct token_keys *keys, struct token_text *out)
{
    struct token_key pass;

    if (!derive(keys, "pass", &pass))
        return false;
    snprintf(out->text, sizeof(out->text), "%s:%s", keys->job, format_key(&pass).text);
    return true;
}

bool token_check_pass(const struct token_keys *keys, const char *pass, char job[JOB_NAME_BYTES])
{
    struct token_keys narrowed;
    struct token_text wanted;

    return take_job(pass, job) && narrow(keys, job, &narrowed) &&
           token_make_pass(&narrowed, &wanted) && token_equal(pass, wanted.text);
}

int token_for_job(const char *token, const char *job, struct token_text *out, struct error *err)
{
    struct token_keys keys, narrowed;
    int rc = token_open_as_collector(token, &keys, err);

    if (rc < 0)
        return rc;
    if (!*job)
        return error_set(err, -EINVAL, "a job's token needs the job's name");
    if (!narrow(&keys, job, &narrowed))
        return error_no_memory(err);
    const struct token_key held[JOB_KEYS] = {narrowed.secret, narrowed.client, narrowed.collector};
    char encoded[JOB_KEYS_CHARACTERS + 1];

    EVP_EncodeBlock((unsigned char *)encoded, (const unsigned char *)held, sizeof(held));
    snprintf(out->text, sizeof(out->text), JOB_PREFIX "%s:%s", narrowed.job, encoded);
    return 0;
}

int token_for_http(const char *token, struct token_text *out, struct error *err)
{
    struct token_keys keys;
    struct token_key key;
    int rc = token_open_as_collector(token, &keys, err);

    if (rc < 0)
        return rc;
    if (!derive(&keys, "http", &key))
        return error_no_memory(err);
    text_copy(out->text, RANDOM_DIGITS + 1, format_key(&key).text);
    return 0;
}

bool token_equal(const char *given, const char *wanted)
{
    size_t size = strlen(wanted);

    return strlen(given) == size && !CRYPTO_memcmp(given, wanted, size);
}
