#include "proto/tls/tls.h"

#include <fcntl.h>
#include <openssl/crypto.h>
#include <stdlib.h>

#include "base/process/descriptor.h"
#include "proto/tls/files.h"
#include "proto/tls/token_certificates.h"

/* Four times the size of a system's whole CA bundle. */
#define PEM_MAX_BYTES (1 << 20)

static int read_pem(const char *variable, struct buffer *out, struct error *err)
{
    const char *path = job_setting(variable);

    if (!path)
        return 0;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    int rc = descriptor_read_and_close(fd, PEM_MAX_BYTES + 1, out);

    if (rc == 0 && (!out->size || out->size > PEM_MAX_BYTES))
        rc = -EINVAL;
    if (rc < 0)
        error_format(err, "cannot read %s, which %s names: %s", path, variable,
                     rc == -EINVAL ? "it is not a PEM file of 1 byte to 1 MiB" : strerror(-rc));
    return rc;
}

/* An incomplete configuration is an error, so that we never fall back to certificates that the user
 * did not intend. */
static int check_complete(enum tls_role role, struct error *err)
{
    const char *mutual = job_setting(TLS_MUTUAL_VARIABLE);
    bool ca = job_setting(TLS_CA_VARIABLE), cert = job_setting(TLS_CERT_VARIABLE);

    if (mutual && strcmp(mutual, "yes") != 0 && strcmp(mutual, "no") != 0)
        return error_set(err, -EINVAL, TLS_MUTUAL_VARIABLE " takes yes or no, not '%s'", mutual);
    if (cert != (job_setting(TLS_KEY_VARIABLE) != NULL))
        return error_set(err, -EINVAL,
                         "TLS needs both " TLS_CERT_VARIABLE " and " TLS_KEY_VARIABLE
                         ", and only one is set");
    if (role != TLS_CLIENT && !cert)
        return error_set(
            err, -EINVAL,
            "a collector needs a certificate of its own for TLS; set " TLS_CERT_VARIABLE
            " and " TLS_KEY_VARIABLE);
    if (role != TLS_SERVER && !ca)
        return error_set(err, -EINVAL,
                         "TLS needs the authority that signed the collector's certificate; "
                         "set " TLS_CA_VARIABLE);
    if (!ca && mutual && !strcmp(mutual, "yes"))
        return error_set(err, -EINVAL,
                         "mutual TLS needs the authority that signed the agents' certificates; "
                         "set " TLS_CA_VARIABLE);
    return 0;
}

static bool is_set_to(const char *variable, const char *value)
{
    return job_setting(variable) && !strcmp(job_setting(variable), value);
}

enum tls_mode tls_mode(void)
{
    if (job_setting(TLS_CA_VARIABLE) || job_setting(TLS_CERT_VARIABLE) ||
        job_setting(TLS_KEY_VARIABLE) || job_setting(TLS_NAME_VARIABLE) ||
        job_setting(TLS_MUTUAL_VARIABLE))
        return TLS_FROM_FILES;
    return is_set_to(TLS_VARIABLE, "off") ? TLS_OFF : TLS_FROM_TOKEN;
}

static int check_on_or_off(struct error *err)
{
    const char *given = job_setting(TLS_VARIABLE);
    bool is_off = is_set_to(TLS_VARIABLE, "off");

    if (given && !is_off && strcmp(given, "on") != 0)
        return error_set(err, -EINVAL, "--tls and " TLS_VARIABLE " take on or off, not '%s'",
                         given);
    if (is_off && tls_mode() != TLS_OFF)
        return error_set(
            err, -EINVAL,
            "TLS is turned off, but other TLS settings are given; leave out one or the other");
    return 0;
}

static int load_files(struct tls_settings *settings, enum tls_role role, struct error *err)
{
    bool one_way = is_set_to(TLS_MUTUAL_VARIABLE, "no"), is_client = role == TLS_CLIENT;
    int rc = check_complete(role, err);

    if (rc == 0 && (role != TLS_SERVER || !one_way))
        rc = read_pem(TLS_CA_VARIABLE, &settings->ca, err);
    if (rc == 0 && (!is_client || !one_way))
        rc = read_pem(TLS_CERT_VARIABLE, &settings->cert, err);
    if (rc == 0 && settings->cert.data)
        rc = read_pem(TLS_KEY_VARIABLE, &settings->key, err);
    if (rc == 0 && settings->ca.data)
        rc = tls_files_check_authority(&settings->ca, err);
    if (rc == 0 && settings->cert.data)
        rc = tls_files_check_identity(&settings->cert, &settings->key, err);
    return rc;
}

int tls_load(struct tls_settings *settings, const struct token_keys *keys, enum tls_role role,
             struct error *err)
{
    int rc = check_on_or_off(err);

    *settings = (struct tls_settings){.mode = tls_mode(), .name = job_setting(TLS_NAME_VARIABLE)};
    if (rc == 0 && settings->mode == TLS_FROM_FILES)
        return load_files(settings, role, err);
    if (rc == 0 && settings->mode == TLS_FROM_TOKEN && keys)
        return token_certificates_load(settings, keys, role, err);
    return rc;
}

void tls_free(struct tls_settings *settings)
{
    if (settings->key.data)
        OPENSSL_cleanse(settings->key.data, settings->key.size);
    buffer_free(&settings->ca);
    buffer_free(&settings->cert);
    buffer_free(&settings->key);
}

/* Sets one variable. Paths are made absolute, since processes that inherit them may run in another
 * directory. */
static bool export(const char *variable, const char *flag, bool is_path, enum tls_role role)
{
    const char *given = flag ? flag : job_setting(variable);

    if (!given)
        return true;
    struct path value = is_path ? path_absolute(given) : path_format("%s", given);

    return *value.text && setenv(variable, value.text, 1) == 0 &&
           (role != TLS_LAUNCHER ||
            setenv(path_format("OMPI_%s", variable).text, value.text, 1) == 0);
}

int tls_setup(const struct tls_flags *flags, enum tls_role role, struct error *err)
{
    struct tls_flags given = flags ? *flags : (struct tls_flags){0};
    struct tls_settings settings;

    if (!export(TLS_VARIABLE, given.on_or_off, false, role) ||
        !export(TLS_CA_VARIABLE, given.ca, true, role) ||
        !export(TLS_CERT_VARIABLE, given.cert, true, role) ||
        !export(TLS_KEY_VARIABLE, given.key, true, role) ||
        !export(TLS_NAME_VARIABLE, given.name, false, role) ||
        !export(TLS_MUTUAL_VARIABLE, given.mutual, false, role))
        return error_set(err, -ENAMETOOLONG, "a TLS setting is too long");
    int rc = tls_load(&settings, NULL, role, err);

    tls_free(&settings);
    return rc;
}
