/* A hostile caller can:
 * - Say nothing, or read nothing. No read or write waits, and a silent caller
 *   loses its place to newer ones.
 * - Send any bytes and descriptors. One short line and one descriptor are
 *   taken, and the kernel discards further descriptors.
 * - Keep this thread busy, or pass a descriptor that is slow to close. That
 *   delays attachments and metrics, but no packet. */

#include "control.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <rte_lcore.h>

#include "log.h"
#include "metrics.h"

enum { MAX_SILENT = 64, MAX_LINE = 128 };

struct control {
  struct forwarder *forwarder;
  const struct options *options;
  time_t started;
  uint64_t refusals[REFUSALS];
  /* The connections of nodes, of callers that have yet to speak, and the
   * listener, in the order in which they are served. A free place holds -1. */
  struct pollfd watched[MAX_NODES + MAX_SILENT + 1];
  uint16_t ports[MAX_NODES];
  size_t accepted;
};

enum { FIRST_SILENT = MAX_NODES, LISTENER = MAX_NODES + MAX_SILENT };

/* Reads a line without its end, or else "". Returns the descriptor that came
 * with it, or -1 unless there was exactly one. */
static int
read_request(int caller, char line[MAX_LINE])
{
  union {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
  } rights = {0};
  struct iovec text = {line, MAX_LINE};
  struct msghdr message = {.msg_iov = &text,
                           .msg_iovlen = 1,
                           .msg_control = &rights,
                           .msg_controllen = CMSG_LEN(sizeof(int))};
  ssize_t length = recvmsg(caller, &message, 0);
  bool is_line = length > 0 && line[length - 1] == '\n' &&
                 !memchr(line, 0, (size_t)length);
  line[is_line ? length - 1 : 0] = 0;

  int fd = -1;
  if (rights.header.cmsg_type == SCM_RIGHTS)
    memcpy(&fd, CMSG_DATA(&rights.header), sizeof fd);
  if (fd >= 0 && message.msg_flags & MSG_CTRUNC) {
    close(fd);
    return -1;
  }
  return fd;
}

static void
send_metrics(struct control *control, int caller)
{
  struct state state;
  forwarder_copy_state(control->forwarder, &state);
  char *text;
  size_t length;
  FILE *out = open_memstream(&text, &length);
  if (!out)
    return;
  metrics_write(out, &state, control->refusals, control->started);
  /* With the most nodes, it fills a quarter of the socket's buffer. */
  if (fclose(out) == 0)
    send(caller, text, length, 0);
  free(text);
}

/* Answers a request to attach. True if the caller is now a node. */
static bool
admit(struct control *control, int caller, char *line, int memory)
{
  struct ucred peer = {.uid = (uid_t)-1};
  socklen_t size = sizeof peer;
  getsockopt(caller, SOL_SOCKET, SO_PEERCRED, &peer, &size);
  struct verdict verdict =
      attach(control->forwarder, control->options, line, memory, peer.uid);
  if (!verdict.port) {
    const char *name = REFUSAL_NAMES[verdict.refusal];
    control->refusals[verdict.refusal]++;
    say("refused user %u (%s): %s", peer.uid, name, verdict.advice);
    dprintf(caller, "refused %s: %s\n", name, verdict.advice);
    return false;
  }
  /* The forwarder had room for the node, so there is a place here too. */
  size_t place = 0;
  while (control->watched[place].fd >= 0)
    place++;
  control->watched[place].fd = caller;
  control->ports[place] = verdict.port;
  say("user %u attached port %u", peer.uid, verdict.port);
  dprintf(caller, "attached " IP_FORMAT ":%u\n",
          IP_PARTS(control->options->subnet.own), verdict.port);
  return true;
}

static void
answer(struct control *control, int caller)
{
  char line[MAX_LINE];
  int memory = read_request(caller, line);
  bool is_node = false;
  if (strcmp(line, "metrics") == 0)
    send_metrics(control, caller);
  else
    is_node = admit(control, caller, line, memory);
  if (memory >= 0)
    close(memory);
  if (!is_node)
    close(caller);
}

static void
accept_caller(struct control *control)
{
  int caller =
      accept4(control->watched[LISTENER].fd, NULL, NULL, SOCK_NONBLOCK);
  if (caller < 0) {
    /* Descriptors or memory have run out, and the caller is still waiting. */
    usleep(10000);
    return;
  }
  size_t place = FIRST_SILENT + control->accepted++ % MAX_SILENT;
  if (control->watched[place].fd >= 0)
    close(control->watched[place].fd);
  control->watched[place].fd = caller;
}

static void *
serve(void *argument)
{
  struct control *control = argument;
  for (;;) {
    if (poll(control->watched, RTE_DIM(control->watched), -1) < 0)
      continue;
    for (size_t i = 0; i < LISTENER; i++) {
      if (!control->watched[i].revents)
        continue;
      int caller = control->watched[i].fd;
      control->watched[i].fd = -1;
      if (i >= FIRST_SILENT) {
        answer(control, caller);
      } else {
        forwarder_remove(control->forwarder, control->ports[i]);
        say("port %u is detached", control->ports[i]);
        close(caller);
      }
    }
    if (control->watched[LISTENER].revents)
      accept_caller(control);
  }
  return NULL;
}

void
control_start(int listener, struct forwarder *forwarder,
              const struct options *options)
{
  static struct control control;
  control.forwarder = forwarder;
  control.options = options;
  control.started = time(NULL);
  for (size_t i = 0; i < RTE_DIM(control.watched); i++)
    control.watched[i] = (struct pollfd){.fd = -1, .events = POLLIN};
  control.watched[LISTENER].fd = listener;

  /* DPDK keeps such a thread off the forwarding core where it can. */
  pthread_t thread;
  int error = rte_ctrl_thread_create(&thread, "control", NULL, serve, &control);
  if (error)
    die("cannot start a thread: %s", strerror(-error));
}
