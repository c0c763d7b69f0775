#include "base/process/descriptor.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/array.h"
#include "base/file.h"

void descriptor_close(int *fd)
{
    int saved_errno = errno;

    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved_errno;
}

int descriptor_read_and_close(int fd, size_t max_bytes, struct buffer *out)
{
    struct stat status;
    ssize_t size;

    out->size = 0;
    if (fd < 0 || fstat(fd, &status) < 0)
        size = error_from_errno();
    else if (!S_ISREG(status.st_mode))
        size = -EINVAL;
    else if (!buffer_reserve(out, MIN((size_t)status.st_size, max_bytes)))
        size = -ENOMEM;
    else
        size = file_read_at(fd, out->data, MIN((size_t)status.st_size, max_bytes), 0);
    descriptor_close(&fd);
    if (size < 0)
        return (int)size;
    out->size = (size_t)size;
    out->data[size] = '\0';
    return 0;
}

const char *directory_next(DIR *listing)
{
    const struct dirent *entry = listing ? readdir(listing) : NULL;

    if (listing && !entry)
        closedir(listing);
    return entry ? entry->d_name : NULL;
}
