#include "base/net/local_socket.h"

#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

union fd_control {
    struct cmsghdr head;
    char bytes[CMSG_SPACE(sizeof(int))];
};

struct local_address local_socket_address(uint64_t name)
{
    struct local_address local = {.address.sun_family = AF_UNIX};
    int length = snprintf(local.address.sun_path + 1, sizeof(local.address.sun_path) - 1,
                          "clustertrace-%016llx", (unsigned long long)name);

    local.size_bytes = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    return local;
}

int local_socket_bind(struct local_address local, int type)
{
    int fd = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);

    if (fd < 0 || bind(fd, (struct sockaddr *)&local.address, local.size_bytes) == 0)
        return fd;
    close(fd);
    return -1;
}

bool local_socket_send(int socket, const struct local_address *to, const void *bytes,
                       size_t size_bytes, int descriptor)
{
    struct iovec data = {(void *)bytes, size_bytes};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
    union fd_control control = {.bytes = {0}};

    if (to) {
        message.msg_name = (void *)&to->address;
        message.msg_namelen = to->size_bytes;
    }
    if (descriptor >= 0) {
        control.head.cmsg_len = CMSG_LEN(sizeof(int));
        control.head.cmsg_level = SOL_SOCKET;
        control.head.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.head), &descriptor, sizeof(int));
        message.msg_control = &control;
        message.msg_controllen = sizeof(control);
    }
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

ssize_t local_socket_receive(int socket, void *bytes, size_t capacity, int *descriptor)
{
    struct iovec data = {bytes, capacity};
    union fd_control control = {.bytes = {0}};
    /* Exactly one descriptor fits, so the kernel closes any further ones. */
    struct msghdr message = {.msg_iov = &data,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof(int))};
    ssize_t size = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

    *descriptor = -1;
    if (size >= 0 && message.msg_controllen && control.head.cmsg_type == SCM_RIGHTS)
        memcpy(descriptor, CMSG_DATA(&control.head), sizeof(int));
    return size;
}

bool local_socket_peer_is_own_user(int socket)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);

    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}
