#include "merge/write/output.h"

#include <fcntl.h>
#include <stdlib.h>

#if HAVE_ISAL
#include <isa-l/igzip_lib.h>
#else
#include <zlib.h>
#endif

#include "base/file.h"
#include "base/text.h"

struct output {
    struct draft draft;
    bool compressed, finished;
    int64_t trial_bytes, file_bytes, text_bytes;
#if HAVE_ISAL
    struct isal_zstream stream;
    uint8_t level_memory[ISAL_DEF_LVL1_DEFAULT];
#else
    z_stream stream;
#endif
    uint8_t block[256 << 10];
};

#if HAVE_ISAL

static bool start_deflate(struct output *output)
{
    isal_deflate_init(&output->stream);
    output->stream.gzip_flag = IGZIP_GZIP;
    output->stream.level = 1;
    output->stream.level_buf = output->level_memory;
    output->stream.level_buf_size = sizeof(output->level_memory);
    return true;
}

static bool step_deflate(struct output *output, bool last)
{
    output->stream.end_of_stream = last;
    return isal_deflate(&output->stream) == COMP_OK;
}

static void end_deflate(struct output *output)
{
    (void)output;
}

#else

static bool start_deflate(struct output *output)
{
    const int gzip_window = 16 + MAX_WBITS;
    return deflateInit2(&output->stream, 1, Z_DEFLATED, gzip_window, 8, Z_DEFAULT_STRATEGY) == Z_OK;
}

static bool step_deflate(struct output *output, bool last)
{
    return deflate(&output->stream, last ? Z_FINISH : Z_NO_FLUSH) != Z_STREAM_ERROR;
}

static void end_deflate(struct output *output)
{
    deflateEnd(&output->stream);
}

#endif

int output_open_unnamed(int fd, struct output **out, struct error *err)
{
    struct output *output = calloc(1, sizeof(*output));

    if (!output)
        return error_no_memory(err);
    output->draft.final = path_format("a temporary file in %s", path_temporary_directory());
    output->draft.fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (output->draft.fd < 0) {
        int rc = error_system(err, "cannot write %s", output->draft.final.text);

        free(output);
        return rc;
    }
    *out = output;
    return 0;
}

int output_open(const char *path, struct output **out, struct error *err)
{
    struct output *output = calloc(1, sizeof(*output));

    if (!output)
        return error_no_memory(err);
    int rc = draft_open(&output->draft, path, 0600, err);
    if (rc < 0) {
        free(output);
        return rc;
    }
    output->compressed = text_ends_with(path, ".gz");
    if (output->compressed && !start_deflate(output))
        return output_close(output, error_no_memory(err), err);
    *out = output;
    return 0;
}

int output_open_trial(const char *path, int64_t limit_bytes, struct output **out, struct error *err)
{
    struct output *output = calloc(1, sizeof(*output));

    if (!output)
        return error_no_memory(err);
    output->draft.final = path_format("%s", path);
    output->trial_bytes = limit_bytes;
    output->compressed = text_ends_with(path, ".gz");
    if (output->compressed && !start_deflate(output))
        return output_close(output, error_no_memory(err), err);
    *out = output;
    return 0;
}

static int put(struct output *output, const void *bytes, size_t size_bytes, struct error *err)
{
    output->file_bytes += (int64_t)size_bytes;
    if (!output->trial_bytes)
        return draft_write(&output->draft, bytes, size_bytes, err);
    return output->file_bytes > output->trial_bytes
               ? error_set(err, -EFBIG, "%s would be too large", output->draft.final.text)
               : 0;
}

static int compress_text(struct output *output, char *text, size_t size_bytes, bool last,
                         struct error *err)
{
    int rc;

    output->stream.next_in = (uint8_t *)text;
    output->stream.avail_in = (uint32_t)size_bytes;
    do {
        output->stream.next_out = output->block;
        output->stream.avail_out = sizeof(output->block);
        if (!step_deflate(output, last))
            return error_set(err, -EIO, "cannot compress %s", output->draft.final.text);
        rc = put(output, output->block, sizeof(output->block) - output->stream.avail_out, err);
    } while (rc == 0 && (output->stream.avail_in || !output->stream.avail_out));
    return rc;
}

int output_write(struct output *output, struct buffer *text, struct error *err)
{
    size_t size = text->size;

    text->size = 0;
    output->text_bytes += (int64_t)size;
    if (text->failed)
        return error_no_memory(err);
    return output->compressed ? compress_text(output, text->data, size, false, err)
                              : put(output, text->data, size, err);
}

int output_finish(struct output *output, int64_t *file_bytes, int64_t *text_bytes,
                  struct error *err)
{
    int rc = output->compressed && !output->finished
                 ? compress_text(output, (char[1]){0}, 0, true, err)
                 : 0;

    output->finished = true;
    *file_bytes = output->file_bytes;
    *text_bytes = output->text_bytes;
    return rc;
}

int output_close(struct output *output, int rc, struct error *err)
{
    int64_t file_bytes, text_bytes;

    if (rc == 0)
        rc = output_finish(output, &file_bytes, &text_bytes, err);
    if (output->compressed)
        end_deflate(output);
    if (!output->trial_bytes)
        rc = draft_close(&output->draft, rc, err);
    free(output);
    return rc;
}
