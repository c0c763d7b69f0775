#include "merge/codec/gzip_file.h"

#include <endian.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
#include <zlib.h>

#include "base/array.h"
#include "base/file.h"
#include "base/ordered_pool.h"

#define SPARE_JOBS 3
#define COPY_BYTES (1 << 20)

/* RFC 1952: deflate, no name, no time, fastest level, Unix. */
#define GZIP_HEADER "\x1f\x8b\x08\0\0\0\0\0\x04\x03"

struct gzip_job {
    gzip_file_formatter *format; /* NULL if the piece is the text itself */
    const void *context;
    struct buffer piece, deflated;
    struct hinted_text formatted;
    struct deflater *deflater;
    uint32_t crc;
};

struct gzip_file {
    struct atomic_file file;
    struct gzip_options options;
    bool finished;
    int64_t file_bytes, text_bytes;
    uint32_t crc;

    struct ordered_pool *pool;
    size_t added, written; /* counts of jobs; `jobs` is a ring */
    size_t job_count;
    struct gzip_job jobs[];
};

static void process_job(struct gzip_job *job, bool compresses)
{
    job->formatted.text.size = job->formatted.hints.count = job->deflated.size = 0;
    if (job->format) {
        job->format(job->context, &job->piece, &job->formatted);
    } else {
        struct buffer used = job->formatted.text;

        job->formatted.text = job->piece;
        job->piece = used;
    }
    if (!compresses)
        return;
    if (job->deflater || (job->deflater = deflater_create()))
        job->crc = deflater_add(job->deflater, &job->formatted, &job->deflated);
    else
        job->deflated.failed = true;
}

/* Works on a copy of the job, since its sizes change constantly and would share cache lines with
 * other threads' jobs. */
static void do_job(void *context, size_t number)
{
    struct gzip_file *output = context;
    struct gzip_job job = output->jobs[number % output->job_count];

    process_job(&job, output->options.compressed);
    output->jobs[number % output->job_count] = job;
}

static void destroy(struct gzip_file *output)
{
    ordered_pool_destroy(output->pool);
    for (struct gzip_job *job = output->jobs; job < output->jobs + output->job_count; job++) {
        buffer_free(&job->piece);
        buffer_free(&job->formatted.text);
        free(job->formatted.hints.items);
        buffer_free(&job->deflated);
        deflater_destroy(job->deflater);
    }
    free(output);
}

int gzip_file_open(struct gzip_options options, struct gzip_file **out, struct error *err)
{
    int threads = ordered_pool_threads(), rc = 0;
    size_t job_count = threads > 1 ? (size_t)threads + SPARE_JOBS : 1;
    struct gzip_file *output = calloc(1, sizeof(*output) + job_count * sizeof(struct gzip_job));

    if (!output || !(output->pool = ordered_pool_create(threads, do_job, output))) {
        free(output);
        return error_no_memory(err);
    }
    output->job_count = job_count;
    output->options = options;
    if (options.trial_bytes) {
        output->file.final = path_format("%s", options.path);
    } else if (options.path) {
        rc = atomic_file_open(&output->file, options.path, 0600, err);
    } else {
        output->file.final = path_format("a temporary file in %s", path_temporary_directory());
        if ((output->file.fd = fcntl(options.fd, F_DUPFD_CLOEXEC, 0)) < 0)
            rc = error_system(err, "cannot write %s", output->file.final.text);
    }
    if (rc < 0)
        destroy(output);
    else
        *out = output;
    return rc;
}

static int put(struct gzip_file *output, const void *bytes, size_t size_bytes, struct error *err)
{
    output->file_bytes += (int64_t)size_bytes;
    if (!output->options.trial_bytes)
        return atomic_file_write(&output->file, bytes, size_bytes, err);
    return output->file_bytes > output->options.trial_bytes
               ? error_set(err, -EFBIG, "%s would be too large", output->file.final.text)
               : 0;
}

/* Writes compressed bytes, after gzip's header if they are the first. */
static int put_deflated(struct gzip_file *output, const void *bytes, size_t size_bytes,
                        struct error *err)
{
    int rc = output->file_bytes || output->options.is_part
                 ? 0
                 : put(output, GZIP_HEADER, sizeof(GZIP_HEADER) - 1, err);
    return rc < 0 ? rc : put(output, bytes, size_bytes, err);
}

static int write_oldest(struct gzip_file *output, struct error *err)
{
    struct gzip_job *job = &output->jobs[output->written++ % output->job_count];

    ordered_pool_take(output->pool);
    const struct buffer *text = &job->formatted.text;

    if (text->failed || job->deflated.failed)
        return error_no_memory(err);
    output->text_bytes += (int64_t)text->size;
    if (!output->options.compressed)
        return put(output, text->data, text->size, err);
    output->crc = (uint32_t)crc32_combine(output->crc, job->crc, (z_off_t)text->size);
    return put_deflated(output, job->deflated.data, job->deflated.size, err);
}

int gzip_file_format(struct gzip_file *output, gzip_file_formatter *format, const void *context,
                     struct buffer *piece, struct error *err)
{
    struct gzip_job *job = &output->jobs[output->added % output->job_count];
    int rc = piece->failed ? error_no_memory(err) : 0;

    if (rc == 0 && output->added - output->written == output->job_count)
        rc = write_oldest(output, err);
    if (rc == 0) {
        struct buffer used = job->piece;

        job->format = format;
        job->context = context;
        job->piece = *piece;
        *piece = used;
        output->added++;
        ordered_pool_add(output->pool);
    }
    piece->size = 0;
    return rc;
}

static int write_all(struct gzip_file *output, struct error *err)
{
    int rc = 0;

    while (rc == 0 && output->written < output->added)
        rc = write_oldest(output, err);
    return rc;
}

static int copy_file(struct gzip_file *output, int fd, const char *path, int64_t size_bytes,
                     struct error *err)
{
    char *block = malloc(COPY_BYTES);
    int rc = block ? 0 : error_no_memory(err);

    for (int64_t offset = 0; rc == 0 && offset < size_bytes; offset += COPY_BYTES) {
        size_t wanted = (size_t)MIN(size_bytes - offset, COPY_BYTES);
        ssize_t got = file_read_at(fd, block, wanted, offset);

        if (got < 0)
            rc = error_system(err, "cannot read %s", path);
        else if (got != (ssize_t)wanted)
            rc = error_set(err, -EIO, "%s is cut short", path);
        else
            rc = (output->options.compressed ? put_deflated : put)(output, block, wanted, err);
    }
    free(block);
    return rc;
}

int gzip_file_add_part(struct gzip_file *output, const char *path,
                       const struct gzip_file_totals *part, struct error *err)
{
    int rc = write_all(output, err);

    if (rc < 0)
        return rc;
    int fd = open(path, O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return error_system(err, "cannot read %s", path);
    rc = copy_file(output, fd, path, part->file_bytes, err);
    close(fd);
    output->text_bytes += part->text_bytes;
    output->crc = (uint32_t)crc32_combine(output->crc, (uLong)part->crc, (z_off_t)part->text_bytes);
    return rc;
}

static int end_member(struct gzip_file *output, struct error *err)
{
    uint32_t trailer[] = {htole32(output->crc), htole32((uint32_t)output->text_bytes)};
    int rc = put_deflated(output, DEFLATER_END, sizeof(DEFLATER_END) - 1, err);

    return rc < 0 ? rc : put(output, trailer, sizeof(trailer), err);
}

int gzip_file_finish(struct gzip_file *output, struct gzip_file_totals *totals, struct error *err)
{
    int rc = write_all(output, err);

    if (rc == 0 && output->options.compressed && !output->options.is_part && !output->finished)
        rc = end_member(output, err);
    output->finished = true;
    *totals = (struct gzip_file_totals){output->file_bytes, output->text_bytes, output->crc};
    return rc;
}

int gzip_file_close(struct gzip_file *output, int rc, struct error *err)
{
    struct gzip_file_totals totals;

    if (rc == 0)
        rc = gzip_file_finish(output, &totals, err);
    if (!output->options.trial_bytes)
        rc = atomic_file_close(&output->file, rc, err);
    destroy(output);
    return rc;
}
