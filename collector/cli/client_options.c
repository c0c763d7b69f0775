#include "collector/cli/client_options.h"

#include "base/log.h"

const struct option_spec client_options[] = {
    {"collector", 0, OPTION_TEXT, CLIENT_AT(collector), "HOST[:PORT]",
     "the address of the collector"},
    TLS_OPTIONS(CLIENT_AT(tls)),
    {0},
};

int client_parse(const struct subcommand *self, int argc, char **argv, bool names_job,
                 struct client_settings *settings)
{
    struct operands operands;
    struct error err;
    int status = options_parse(&self->spec, argc, argv, settings, &operands);

    if (status != OPTIONS_PROCEED)
        return status;
    if (names_job && operands.count != 1)
        return options_reject(&self->spec, "name one job, as 'collector status' lists them");
    if (!names_job && operands.count)
        return options_reject(&self->spec, "'%s' is not an option; name a job with --job",
                              operands.items[0]);
    if (names_job)
        settings->job = operands.items[0];
    if (settings->job && !job_is_valid_name(settings->job))
        return options_reject(&self->spec, "'%s' is no job's name; 'collector status' lists them",
                              settings->job);
    if ((settings->collector && address_check_list(settings->collector, &err) < 0) ||
        tls_setup(&settings->tls, TLS_CLIENT, &err) < 0)
        return options_reject(&self->spec, "%s", err.message);
    return OPTIONS_PROCEED;
}

void client_name_timeline(const char *path)
{
    log_progress("wrote %s; open it at https://ui.perfetto.dev", path);
}
