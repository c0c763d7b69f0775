/* `collector token`: derives a restricted token, or the CA certificate, from the collector's own
 * token. It contacts nothing. */
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "collector/cli/client_options.h"
#include "collector/server/multi_job.h"
#include "proto/tls/tls.h"

struct token_settings {
    const char *job, *directory;
    bool read_only, authority;
};

#define TOKEN_AT(member) offsetof(struct token_settings, member)

static const struct option_spec token_options[] = {
    {"job", 0, OPTION_TEXT, TOKEN_AT(job), "NAME",
     "print a token that can send and read only this job"},
    {"read-only", 0, OPTION_FLAG, TOKEN_AT(read_only), NULL,
     "print the token for /metrics and for downloads over HTTP"},
    {"authority", 0, OPTION_FLAG, TOKEN_AT(authority), NULL,
     "print the CA certificate for HTTPS clients of the collector"},
    {"dir", 0, OPTION_TEXT, TOKEN_AT(directory), "DIR",
     "the --dir of a 'collector serve' that generated its own token"},
    {0},
};

/* Looks in `directory` if it is given; otherwise in the environment, and then in the contact
 * file. */
static int find_token(const char *directory, struct contact *contact, struct error *err)
{
    struct path file =
        directory ? path_format("%s/" MULTI_JOB_TOKEN_FILE, directory) : contact_path(".", NULL);
    int rc = directory ? 0 : contact_token_from_environment(contact, err);

    if (rc == 0)
        rc = contact_load(file.text, contact, err);
    if (rc == 0)
        return error_set(err, -ENOENT,
                         "there is no token in %s; set " CONTACT_TOKEN_VARIABLE
                         " to the collector's, or give the --dir of one that made its own",
                         file.text);
    return MIN(rc, 0);
}

static int add_authority(const char *token, struct buffer *out, struct error *err)
{
    struct tls_settings settings = {0};
    struct token_keys keys;
    int rc = token_open(token, &keys, err);

    if (rc == 0)
        rc = tls_load(&settings, &keys, TLS_CLIENT, err);
    if (rc == 0)
        buffer_add(out, settings.ca.data, settings.ca.size);
    tls_free(&settings);
    return rc;
}

/* Appends the token for one job, or with a NULL job the read-only token. */
static int add_token(const char *job, const char *token, struct buffer *out, struct error *err)
{
    struct token_text made;
    int rc = job ? token_for_job(token, job, &made, err) : token_for_http(token, &made, err);

    if (rc == 0)
        buffer_printf(out, "%s\n", made.text);
    return rc;
}

/* With `>FILE` the shell creates the file by the umask, which usually lets everyone read it.
 * Restrict it to its owner before the token goes in. */
static void make_new_output_private(void)
{
    struct stat status;

    if (fstat(STDOUT_FILENO, &status) == 0 && S_ISREG(status.st_mode) && !status.st_size)
        fchmod(STDOUT_FILENO, status.st_mode & S_IRWXU);
}

static int run(const struct subcommand *self, int argc, char **argv)
{
    struct token_settings settings = {0};
    struct operands operands;
    struct contact contact;
    struct buffer out = {0};
    struct error err;
    int status = options_parse(&self->spec, argc, argv, &settings, &operands);

    if (status != OPTIONS_PROCEED)
        return status;
    if (operands.count || (settings.job != NULL) + settings.read_only + settings.authority != 1)
        return options_reject(&self->spec, "give one of --job NAME, --read-only and --authority");
    if (settings.job && !job_is_valid_name(settings.job))
        return options_reject(&self->spec,
                              "'%s' is no job's name, which has up to %d letters, digits and ._-",
                              settings.job, JOB_NAME_BYTES - 1);
    int rc = find_token(settings.directory, &contact, &err);

    if (rc == 0)
        rc = settings.authority ? add_authority(contact.token, &out, &err)
                                : add_token(settings.job, contact.token, &out, &err);
    if (rc == 0 && out.failed)
        rc = error_no_memory(&err);
    if (!settings.authority)
        make_new_output_private();
    if (rc == 0 && file_write_all(STDOUT_FILENO, out.data, out.size) < 0)
        rc = error_system(&err, "cannot write to standard output");
    buffer_free(&out);
    return rc < 0 ? log_failure(&err) : EXIT_DONE;
}

SUBCOMMAND(token, run, NULL, "--job NAME|--read-only|--authority [--dir DIR]",
           "Prints a token for one job, or the read-only one for HTTP",
           "It derives that from the collector's own token, in " CONTACT_TOKEN_VARIABLE
           " or else in\n"
           "the contact file in the working directory. The collector need not be running.\n",
           token_options);
