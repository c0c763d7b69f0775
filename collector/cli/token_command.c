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
    {"job", 0, OPTION_TEXT, TOKEN_AT(job), "NAME", "a token that can send and read only this job"},
    {"read-only", 0, OPTION_FLAG, TOKEN_AT(read_only), NULL,
     "the token for /metrics and for downloads over HTTP"},
    {"authority", 0, OPTION_FLAG, TOKEN_AT(authority), NULL,
     "the certificate by which an HTTPS client knows the collector"},
    {"dir", 0, OPTION_TEXT, TOKEN_AT(directory), "DIR",
     "of a 'collector serve' that has made its own token"},
    {0},
};

static int find_token(const char *directory, struct contact *contact, struct error *err)
{
    struct path file =
        directory ? path_format("%s/" MULTI_JOB_IDENTITY_FILE, directory) : contact_path(".", NULL);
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

static int add_answer(const struct token_settings *settings, const char *token, struct buffer *out,
                      struct error *err)
{
    struct token_text made;

    if (settings->authority)
        return add_authority(token, out, err);
    int rc = settings->job ? token_for_job(token, settings->job, &made, err)
                           : token_for_http(token, &made, err);

    if (rc == 0)
        buffer_printf(out, "%s\n", made.text);
    return rc;
}

/* The shell has made the file of `>FILE` by the umask, which usually lets everyone read it. */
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
    if (settings.job && !run_is_job_name(settings.job))
        return options_reject(&self->spec,
                              "'%s' is no job's name, which has up to %d letters, digits and ._-",
                              settings.job, JOB_NAME_BYTES - 1);
    int rc = find_token(settings.directory, &contact, &err);

    if (rc == 0)
        rc = add_answer(&settings, contact.token, &out, &err);
    if (rc == 0 && out.failed)
        rc = error_no_memory(&err);
    if (!settings.authority)
        make_new_output_private();
    if (rc == 0 && file_write_all(STDOUT_FILENO, out.data, out.size) < 0)
        rc = error_system(&err, "cannot write to standard output");
    buffer_free(&out);
    return rc < 0 ? log_failure(&err) : EXIT_DONE;
}

const struct subcommand token_subcommand = {
    "token",
    "Prints a token for one job, or the read-only one for HTTP",
    run,
    .spec = {.name = "collector token",
             .usage = "Usage: collector token --job NAME|--read-only|--authority [--dir DIR]\n"
                      "\n"
                      "Prints a token that allows less than the collector's own. It derives that "
                      "from\n" CONTACT_TOKEN_VARIABLE
                      ", or else from the contact file in the working directory. The\n"
                      "collector need not run, and need not be told.\n",
             .options = {token_options}},
};
