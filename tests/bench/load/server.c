/* Usage: server IP PORT
 * Answers requests, with the calls of an ordinary event loop. */

#include <errno.h>
#include <netinet/tcp.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#include "common.h"

struct connection {
  int fd;
  /* What is left of the reply. */
  size_t owed;
};

static const int ON = 1;

static void
accept_all(int epoll, int listener)
{
  int fd;
  while ((fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0) {
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection)
      err(1, "calloc");
    connection->fd = fd;
    MUST(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &ON, sizeof ON));
    watch(epoll, EPOLL_CTL_ADD, fd, EPOLLIN, connection);
  }
  if (errno != EAGAIN && errno != ECONNABORTED)
    err(1, "accept4");
}

/* False once the connection is over. */
static bool
serve(int epoll, struct connection *connection)
{
  static char zeros[MAX_REPLY];
  bool was_writing = connection->owed;
  if (!was_writing) {
    uint8_t exponent;
    ssize_t got = read(connection->fd, &exponent, 1);
    if (got <= 0 || exponent > MAX_EXPONENT)
      return got < 0 && errno == EAGAIN;
    connection->owed = 1u << exponent;
  }
  ssize_t sent = send(connection->fd, zeros, connection->owed, MSG_NOSIGNAL);
  if (sent < 0 && errno != EAGAIN)
    return false;
  if (sent > 0)
    connection->owed -= (size_t)sent;
  if (was_writing != (connection->owed > 0))
    watch(epoll, EPOLL_CTL_MOD, connection->fd,
          was_writing ? EPOLLIN : EPOLLOUT, connection);
  return true;
}

int
main(int count, char **arguments)
{
  if (count != 3)
    errx(2, "usage: server IP PORT");
  struct sockaddr_in address = endpoint(arguments[1], arguments[2]);
  int listener = MUST(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
  MUST(bind(listener, (void *)&address, sizeof address));
  MUST(listen(listener, 1024));
  int epoll = MUST(epoll_create1(0));
  watch(epoll, EPOLL_CTL_ADD, listener, EPOLLIN, NULL);
  puts("ready");
  fflush(stdout);

  for (;;) {
    struct epoll_event events[MAX_EVENTS];
    int ready = epoll_wait(epoll, events, MAX_EVENTS, -1);
    for (int i = 0; i < ready; i++) {
      struct connection *connection = events[i].data.ptr;
      if (!connection) {
        accept_all(epoll, listener);
      } else if (!serve(epoll, connection)) {
        close(connection->fd);
        free(connection);
      }
    }
  }
}
