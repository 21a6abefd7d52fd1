#include "dist/comm/shared_file.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

/* What a rank has of the file. Anyone may send to a socket, so the ranks compare these. */
typedef struct file_identity {
    uint64_t is_open, device, inode;
} file_identity;

static file_identity identify(int descriptor)
{
    struct stat file;
    return descriptor >= 0 && fstat(descriptor, &file) == 0
               ? (file_identity){true, file.st_dev, file.st_ino}
               : (file_identity){0};
}

static int open_socket(void)
{
    return socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

/* An abstract name leaves nothing behind, and a random one cannot be taken by another process. */
static int open_inbox(struct sockaddr_un *address)
{
    int inbox = open_socket();
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    if (getentropy(address->sun_path + 1, sizeof address->sun_path - 1) != 0 ||
        bind(inbox, (struct sockaddr *)address, sizeof *address) != 0)
        address->sun_family = AF_UNSPEC;
    return inbox;
}

typedef struct descriptor_message {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
} descriptor_message;

/* From a new socket, since one socket's buffer holds too few messages for a large node. */
static void send_descriptor(struct sockaddr_un *to, int descriptor)
{
    descriptor_message buffer = {{0}};
    struct msghdr message = {to, sizeof *to, .msg_control = buffer.control,
                             .msg_controllen = sizeof buffer.control};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    *header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
    int outbox = open_socket();
    if (outbox < 0)
        return;
    sendmsg(outbox, &message, 0);
    close(outbox);
}

static int receive_descriptor(int inbox)
{
    int descriptor = -1;
    descriptor_message buffer = {{0}};
    struct msghdr message = {.msg_control = buffer.control,
                             .msg_controllen = sizeof buffer.control};
    struct cmsghdr *header =
        recvmsg(inbox, &message, MSG_CMSG_CLOEXEC) >= 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (header && header->cmsg_type == SCM_RIGHTS)
        memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
    return descriptor;
}

static lk_status pass_descriptor(lk_world *world, int inbox, const struct sockaddr_un *own,
                                 int *descriptor, bool *all_have_it)
{
    lk_scoped_region region = {0};
    struct sockaddr_un *inboxes = NULL;
    file_identity *files = NULL;
    int ranks = lk_world_node_size(world);
    LK_TRY(lk_world_collect_on_node(world, &region, own, sizeof *own, (void **)&inboxes));
    for (int rank = 1; *descriptor >= 0 && rank < ranks; rank++)
        send_descriptor(&inboxes[rank], *descriptor);
    LK_TRY(lk_world_agree(world, LK_OK)); /* so that all have been sent */
    if (lk_world_node_rank(world) > 0)
        *descriptor = receive_descriptor(inbox);
    file_identity file = identify(*descriptor);
    LK_TRY(lk_world_collect_on_node(world, &region, &file, sizeof file, (void **)&files));
    *all_have_it = true;
    LK_EACH (other, files, ranks)
        *all_have_it &= memcmp(other, &file, sizeof file) == 0;
    return LK_OK;
}

lk_status lk_world_share_file(lk_world *world, int *descriptor)
{
    struct sockaddr_un own = {0};
    bool all_have_it = false;
    int inbox = lk_world_node_rank(world) > 0 ? open_inbox(&own) : -1;
    lk_status status = pass_descriptor(world, inbox, &own, descriptor, &all_have_it);
    if (inbox >= 0)
        close(inbox);
    if (all_have_it)
        return status;
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
    if (status == LK_OK)
        lk_set_message("the ranks of a node cannot share a file through a Unix socket");
    return status;
}

lk_status lk_world_can_share_files(lk_world *world, bool *can)
{
    int descriptor = lk_world_node_rank(world) == 0 ? memfd_create("lockstep", MFD_CLOEXEC) : -1;
    lk_status status = lk_world_share_file(world, &descriptor);
    *can = descriptor >= 0;
    if (*can)
        close(descriptor);
    return status;
}
