/* Usage: client IP PORT CONNECTIONS
 * Opens the connections, and prints "ready". Then, for each line
 * "EXPONENT OUTSTANDING SECONDS" on standard input, it keeps so many requests
 * outstanding for so long, each on the connection that has rested longest. It
 * waits for the last replies, and prints how many there were. */

#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "common.h"

enum { PATIENCE_MS = 60000, CONNECTING_AT_ONCE = 50 };

struct connection {
  int fd;
  /* What is left of the reply. */
  size_t awaited;
  struct connection *next;
};

struct client {
  int epoll;
  /* The queue of connections without a request. */
  struct connection *first, **end;
};

static double
now(void)
{
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void
rest(struct client *client, struct connection *connection)
{
  connection->next = NULL;
  *client->end = connection;
  client->end = &connection->next;
}

static void
ask(struct client *client, uint8_t exponent)
{
  struct connection *connection = client->first;
  if (!(client->first = connection->next))
    client->end = &client->first;
  connection->awaited = 1u << exponent;
  MUST(write(connection->fd, &exponent, 1));
}

static int
wait_for(struct client *client, struct epoll_event events[MAX_EVENTS])
{
  int ready = MUST(epoll_wait(client->epoll, events, MAX_EVENTS, PATIENCE_MS));
  if (!ready)
    errx(1, "the server has stopped answering");
  return ready;
}

/* Returns how many replies came to their end. */
static int
collect(struct client *client)
{
  static char reply[MAX_REPLY];
  struct epoll_event events[MAX_EVENTS];
  int ready = wait_for(client, events), done = 0;
  for (int i = 0; i < ready; i++) {
    struct connection *connection = events[i].data.ptr;
    size_t got = (size_t)MUST(read(connection->fd, reply, sizeof reply));
    if (!got || got > connection->awaited)
      errx(1, "a reply has the wrong length");
    if (!(connection->awaited -= got)) {
      rest(client, connection);
      done++;
    }
  }
  return done;
}

static long
run(struct client *client, uint8_t exponent, int outstanding, double seconds)
{
  long asked = 0, answered = 0;
  double end = now() + seconds;
  do {
    if (now() < end)
      for (; asked - answered < outstanding && client->first; asked++)
        ask(client, exponent);
    if (asked > answered)
      answered += collect(client);
  } while (asked > answered || now() < end);
  return answered;
}

static void
start_connecting(struct client *client, const struct sockaddr_in *server,
                 struct connection *connection)
{
  const int on = 1;
  int fd = MUST(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
  MUST(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
  if (connect(fd, (const void *)server, sizeof *server) && errno != EINPROGRESS)
    err(1, "connect");
  connection->fd = fd;
  watch(client->epoll, EPOLL_CTL_ADD, fd, EPOLLOUT, connection);
}

static void
connect_all(struct client *client, const struct sockaddr_in *server, int count)
{
  struct connection *connections = calloc((size_t)count, sizeof *connections);
  if (!connections)
    err(1, "calloc");
  for (int started = 0, done = 0; done < count;) {
    while (started < count && started - done < CONNECTING_AT_ONCE)
      start_connecting(client, server, &connections[started++]);
    struct epoll_event events[MAX_EVENTS];
    int ready = wait_for(client, events);
    for (int i = 0; i < ready; i++, done++) {
      struct connection *connection = events[i].data.ptr;
      if (events[i].events != EPOLLOUT)
        errx(1, "the server refused a connection");
      watch(client->epoll, EPOLL_CTL_MOD, connection->fd, EPOLLIN, connection);
      rest(client, connection);
    }
  }
}

int
main(int count, char **arguments)
{
  if (count != 4)
    errx(2, "usage: client IP PORT CONNECTIONS");
  struct sockaddr_in server = endpoint(arguments[1], arguments[2]);
  struct client client = {MUST(epoll_create1(0)), NULL, &client.first};
  connect_all(&client, &server, atoi(arguments[3]));
  setlinebuf(stdout);
  puts("ready");

  uint8_t exponent;
  int outstanding;
  double seconds;
  while (scanf("%hhu %d %lf", &exponent, &outstanding, &seconds) == 3)
    printf("%ld\n", run(&client, exponent, outstanding, seconds));
}
