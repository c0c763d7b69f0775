#include "collector/client/connection.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/text.h"

/* The first try is short, since one of several addresses may silently drop packets. */
#define FIRST_TIMEOUT_MS 2000
#define TIMEOUT_MS 30000
#define SECOND_TIMEOUT_MS 8000

void connection_close(struct connection *remote)
{
    rpc_channel_close(remote->channel);
    remote->channel = NULL;
}

int connection_connect(struct connection *remote, struct error *err)
{
    Ct__StatusRequest request = CT__STATUS_REQUEST__INIT;
    struct first_call call = {METHOD_STATUS, &request, &ct__status_reply__descriptor,
                              FIRST_TIMEOUT_MS, .retry_ms = SECOND_TIMEOUT_MS};
    struct rpc_link link = {0};

    request.is_brief = true;
    int rc = locate_connect(&link, &remote->contact, &call, err);

    remote->channel = link.channel;
    message_free(call.reply);
    return rc;
}

static int try_address(struct connection *remote, const char *address, struct error *err)
{
    int rc = contact_from_addresses(address, &remote->contact, err);

    return rc < 0 ? rc : connection_connect(remote, err);
}

static int try_file(struct connection *remote, const char *path, struct error *err)
{
    int rc = contact_load(path, &remote->contact, err);

    if (rc == 0)
        return error_set(err, -ENOENT, "%s is incomplete; give --collector instead", path);
    if (rc > 0 && (rc = connection_connect(remote, err)) < 0)
        error_format(err, "%s; %s may be left from a job that has ended", err->message, path);
    return rc;
}

/* Returns how many collectors answer, and leaves the first connected. Two files of one collector
 * count once. */
static size_t try_files(struct connection *remote, const glob_t *files, struct buffer *names,
                        struct error *err)
{
    size_t count = 0;

    for (size_t i = 0; i < files->gl_pathc; i++) {
        struct connection other = {0};

        if (try_file(&other, files->gl_pathv[i], err) < 0)
            continue;
        if (other.contact.job[0] && !strstr(buffer_string(names), other.contact.job))
            buffer_printf(names, "%s%s", names->size ? ", " : "", other.contact.job);
        count += !count || strcmp(other.contact.addresses, remote->contact.addresses) != 0;
        if (remote->channel)
            connection_close(&other);
        else
            *remote = other;
    }
    return count;
}

static int choose_file(struct connection *remote, const glob_t *files, struct error *err)
{
    struct buffer names = {0};
    size_t count = try_files(remote, files, &names, err);

    if (count > 1) {
        connection_close(remote);
        error_format(err, "several collectors serve this directory; choose a job with --job: %s",
                     buffer_string(&names));
    }
    buffer_free(&names);
    return count == 1 ? 0 : -ENOENT;
}

/* A launcher's token can only send events. So a command that runs inside the job ignores it, and
 * looks for the contact files. */
static bool has_launchers_token(void)
{
    const char *token = job_setting(CONTACT_TOKEN_VARIABLE);
    char job[JOB_NAME_BYTES];

    return token && token_names_job(token, job) && !strcmp(job, TOKEN_SENDER);
}

int connection_open(struct connection *remote, const char *address, const char *job,
                    struct error *err)
{
    struct contact_search search = {.job = job, .directory = "."};
    glob_t files = {0};
    int rc = 0;

    if (!address && !has_launchers_token())
        address = job_setting(CONTACT_ADDRESS_VARIABLE);
    if (address)
        return try_address(remote, address, err);
    while (job && locate_next_file(&search)) {
        const char *name = search.path.text + strlen("./");

        if (file_exists(name) && (rc = try_file(remote, name, err)) == 0)
            return 0;
    }
    if (rc < 0)
        return rc;
    if (glob(CONTACT_FILE "*", 0, NULL, &files) == 0)
        rc = choose_file(remote, &files, err);
    else if (contact_token_from_environment(&remote->contact, err) != 0 && !has_launchers_token())
        rc = try_address(remote, "localhost", err);
    else
        rc = error_set(err, -ENOENT,
                       "no collector has left a contact file here; run this in the job's "
                       "directory, or give --collector and " CONTACT_TOKEN_VARIABLE);
    globfree(&files);
    return rc;
}

int connection_call(const struct connection *remote, const char *method, const void *request,
                    const ProtobufCMessageDescriptor *reply_type, void *reply, struct error *err)
{
    int rc = rpc_call(remote->channel, method, request, reply_type, reply, TIMEOUT_MS, err);

    if (rc == 0 || rc == -EBUSY)
        return rc;
    if (rc == -EINVAL && !text_after(err->message, "it "))
        return rc;
    return locate_name_in_error(&remote->contact, rc, err);
}

static Ct__FetchRequest request_for(const char *job, uint32_t capture)
{
    Ct__FetchRequest request = CT__FETCH_REQUEST__INIT;

    request.job = (char *)job;
    request.capture = capture;
    return request;
}

static int fetch_chunk(const struct connection *remote, const Ct__FetchRequest *request,
                       Ct__Chunk **chunk, struct error *err)
{
    return connection_call(remote, METHOD_FETCH, request, &ct__chunk__descriptor, chunk, err);
}

/* Downloads the rest of a file, up to the size that its first chunk gave. Frees that chunk. */
static int copy_file(const struct connection *remote, Ct__FetchRequest request, Ct__Chunk *chunk,
                     const char *path, atomic_int_least64_t *copied_bytes, struct error *err)
{
    uint64_t version = chunk->version, size = chunk->size;
    struct atomic_file file;
    int rc = atomic_file_open(&file, path, 0600, err);
    bool is_open = rc == 0;

    request.segment = chunk->segment;
    while (rc == 0 && request.offset < size) {
        size_t wanted = MIN(chunk->data.len, size - request.offset);

        if (!wanted || chunk->version != version)
            rc = error_set(err, -EAGAIN, "the files of %s have changed meanwhile; try again",
                           request.job);
        else
            rc = atomic_file_write(&file, chunk->data.data, wanted, err);
        request.offset += wanted;
        atomic_fetch_add_explicit(copied_bytes, (int64_t)wanted, memory_order_relaxed);
        message_free(chunk);
        chunk = NULL;
        if (rc == 0 && request.offset < size)
            rc = fetch_chunk(remote, &request, &chunk, err);
    }
    message_free(chunk);
    return is_open ? atomic_file_close(&file, rc, err) : rc;
}

int connection_fetch(const struct connection *remote, const char *job, uint32_t capture,
                     const char *path, struct error *err)
{
    Ct__FetchRequest request = request_for(job, capture);
    atomic_int_least64_t copied_bytes = 0;
    Ct__Chunk *chunk = NULL;
    int rc = fetch_chunk(remote, &request, &chunk, err);

    return rc < 0 ? rc : copy_file(remote, request, chunk, path, &copied_bytes, err);
}

int connection_fetch_segment(const struct connection *remote, const char *job, uint32_t *number,
                             const char *path, atomic_int_least64_t *copied_bytes,
                             struct error *err)
{
    Ct__FetchRequest request = request_for(job, 0);
    Ct__Chunk *chunk = NULL;

    request.segment = *number;
    int rc = fetch_chunk(remote, &request, &chunk, err);

    if (rc < 0)
        return rc;
    if ((*number = chunk->segment))
        return copy_file(remote, request, chunk, path, copied_bytes, err);
    message_free(chunk);
    return 0;
}

bool connection_shares(const struct connection *remote, const char *job, uint32_t capture,
                       const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    Ct__FetchRequest request = request_for(job, capture);
    struct buffer start = {0};
    Ct__Chunk *chunk = NULL;
    struct error ignored;
    struct stat status;

    if (fd < 0)
        return false;
    bool is_same = fstat(fd, &status) == 0 &&
                   fetch_chunk(remote, &request, &chunk, &ignored) == 0 &&
                   chunk->size == (uint64_t)status.st_size && chunk->data.len &&
                   buffer_reserve(&start, chunk->data.len) &&
                   file_read_at(fd, start.data, chunk->data.len, 0) == (ssize_t)chunk->data.len &&
                   !memcmp(start.data, chunk->data.data, chunk->data.len);

    message_free(chunk);
    buffer_free(&start);
    close(fd);
    return is_same;
}
