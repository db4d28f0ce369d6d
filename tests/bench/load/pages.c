/* Usage: pages PORT CLIENTS REQUESTS PATH LENGTH close|keep-alive
 *
 * Asks 127.0.0.1 for a page of LENGTH bytes so many times. With `close`, each
 * request has a connection and a full handshake of its own. Prints the seconds
 * that it took, and what was agreed. A stall or a wrong reply is a failure. */

#include "common.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define STALL_MS 20000

struct client {
  SSL *tls;
  bool has_asked;
  /* Of the body, or -1 while the head is not whole. */
  long missing;
  int len;
  char head[4096];
};

static struct sockaddr_in server;
static SSL_CTX *context;
static int poller, request_len;
static long unasked, unanswered, page_len;
static bool closes;
static char request[256], agreed[128];

static double
seconds(void)
{
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static void
dial(struct client *client)
{
  const int fd = MUST(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
  MUST(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
  if (connect(fd, &server, sizeof(server)) < 0 && errno != EINPROGRESS)
    err(1, "connect");
  watch(poller, EPOLL_CTL_ADD, fd, EPOLLIN | EPOLLOUT | EPOLLET, client);
  client->tls = SSL_new(context);
  SSL_set_fd(client->tls, fd);
  SSL_set_tlsext_host_name(client->tls, "bench.test");
  SSL_set_connect_state(client->tls);
}

/* Gives the client its next request, if one is left. */
static void
begin(struct client *client)
{
  if (client->tls && (closes || !unasked)) {
    snprintf(agreed, sizeof(agreed), "%s,%s", SSL_get_cipher(client->tls),
             SSL_group_to_name(client->tls,
                               (int)SSL_get_negotiated_group(client->tls)));
    close(SSL_get_fd(client->tls));
    SSL_free(client->tls);
    client->tls = NULL;
  }
  if (!unasked)
    return;
  --unasked;
  client->has_asked = false;
  client->missing = -1;
  client->len = 0;
  if (!client->tls)
    dial(client);
}

static int
read_head(struct client *client)
{
  const int room = (int)sizeof(client->head) - 1 - client->len;
  const int moved = SSL_read(client->tls, client->head + client->len, room);
  if (moved <= 0)
    return moved;
  client->head[client->len += moved] = 0;
  const char *blank = strstr(client->head, "\r\n\r\n");
  if (blank && strncmp(client->head, "HTTP/1.1 200", 12))
    errx(1, "a wrong reply: %s", client->head);
  if (blank)
    client->missing = page_len - (client->head + client->len - blank - 4);
  return moved;
}

static void
advance(struct client *client)
{
  static char body[1 << 14];
  while (client->tls) {
    int moved;
    if (!client->has_asked) {
      moved = SSL_write(client->tls, request, request_len);
      client->has_asked = moved > 0;
    } else if (client->missing < 0) {
      moved = read_head(client);
    } else if ((moved = SSL_read(client->tls, body, sizeof(body))) > 0 &&
               (client->missing -= moved) < 0) {
      errx(1, "a reply is too long");
    }
    if (moved <= 0) {
      const int error = SSL_get_error(client->tls, moved);
      if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE)
        errx(1, "a connection has ended early");
      return;
    }
    if (!client->missing) {
      --unanswered;
      begin(client);
    }
  }
}

int
main(int argc, char **argv)
{
  if (argc != 7)
    errx(2, "usage: pages PORT CLIENTS REQUESTS PATH LENGTH close|keep-alive");
  signal(SIGPIPE, SIG_IGN);
  server = endpoint("127.0.0.1", argv[1]);
  unasked = unanswered = atol(argv[3]);
  page_len = atol(argv[5]);
  closes = !strcmp(argv[6], "close");
  request_len = snprintf(
      request, sizeof(request),
      "GET %.99s HTTP/1.1\r\nHost: bench.test\r\nConnection: %.99s\r\n\r\n",
      argv[4], argv[6]);
  context = SSL_CTX_new(TLS_client_method());
  SSL_CTX_set_read_ahead(context, 1);
  poller = epoll_create1(0);

  const double start = seconds();
  for (long i = atol(argv[2]); i > 0; --i)
    begin(calloc(1, sizeof(struct client)));
  while (unanswered) {
    struct epoll_event events[MAX_EVENTS];
    const int count = epoll_wait(poller, events, MAX_EVENTS, STALL_MS);
    if (count <= 0)
      errx(1, "the server has stalled");
    for (int i = 0; i < count; ++i)
      advance(events[i].data.ptr);
  }
  printf("%f %s\n", seconds() - start, agreed);
}
