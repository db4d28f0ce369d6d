/* mTCP's socket calls, in a form that needs none of its types. A handle is its
 * socket number, a failure is a negative errno, and no call waits. */

#include "module.h"

typedef struct {
  uint32_t address;
  uint16_t port;
} peer_t;

typedef struct {
  /* The handshake was completed. */
  bool has_stood;
  /* Nothing more arrives. */
  bool has_ended;
  int error;
  uint32_t unread;
  /* For KIST. */
  uint32_t cwnd, unacked, mss, notsent;
} status_t;

static int epoll;
static int listeners;

/* Makes the one epoll set, which holds every socket. */
bool
sockets_start(void)
{
  /* Each socket can have four kinds of event waiting. */
  epoll = mtcp_epoll_create(context, 4 * CONFIG.max_concurrency);
  return epoll >= 0;
}

static int
watch(int handle)
{
  struct mtcp_epoll_event event = {
      .events = MTCP_EPOLLIN | MTCP_EPOLLOUT | MTCP_EPOLLET,
      .data.sockid = handle,
  };

  mtcp_setsock_nonblock(context, handle);
  mtcp_epoll_ctl(context, epoll, MTCP_EPOLL_CTL_ADD, handle, &event);
  return handle;
}

/* The next socket that may have changed, or -1. */
int
tunic_mtcp_changed(void)
{
  struct mtcp_epoll_event event;

  return mtcp_epoll_wait(context, epoll, &event, 1, 0) == 1 ? event.data.sockid
                                                            : -1;
}

/* Whether tunic_mtcp_changed() may have one. */
bool
tunic_mtcp_has_changes(void)
{
  return manager->ep->usr_queue->num_events > 0 ||
         manager->ep->usr_shadow_queue->num_events > 0;
}

static struct sockaddr_in
socket_address(uint32_t address, uint16_t port)
{
  return (struct sockaddr_in){
      .sin_family = AF_INET, .sin_addr.s_addr = address, .sin_port = port};
}

static int
open_at(uint16_t port)
{
  struct sockaddr_in own = socket_address(settings.address, port);
  int handle = mtcp_socket(context, AF_INET, SOCK_STREAM, 0);

  if (handle < 0)
    return -ENFILE;
  mtcp_bind(context, handle, (struct sockaddr *)&own, sizeof(own));
  return watch(handle);
}

static int
give_up(int handle, int error)
{
  FreeSocket(context, handle, FALSE);
  return -error;
}

int
tunic_mtcp_listen(uint16_t port, int backlog)
{
  int handle = listeners < MAX_LISTENERS ? open_at(port) : -ENFILE;

  if (handle < 0)
    return handle;
  if (mtcp_listen(context, handle, backlog) < 0)
    return give_up(handle, errno);
  listeners++;
  return handle;
}

int
tunic_mtcp_accept(int listener, peer_t *peer)
{
  struct sockaddr_in from;
  socklen_t len = sizeof(from);
  int handle = mtcp_accept(context, listener, (struct sockaddr *)&from, &len);

  if (handle < 0)
    return -errno;
  *peer = (peer_t){from.sin_addr.s_addr, from.sin_port};
  return watch(handle);
}

/* Starts to connect. The caller chooses the port, because mTCP counts up. */
int
tunic_mtcp_connect(uint16_t own_port, peer_t peer)
{
  struct sockaddr_in to = socket_address(peer.address, peer.port);
  int handle;

  if (flows_find(peer.address, peer.port, own_port))
    return -EADDRNOTAVAIL;
  /* Its queue of connects is shorter than its table. */
  link_finish_calls();
  if ((handle = open_at(own_port)) < 0)
    return handle;
  mtcp_connect(context, handle, (struct sockaddr *)&to, sizeof(to));
  if (errno != EINPROGRESS)
    return give_up(handle, ENFILE);
  link_note_call();
  return handle;
}

/* Returns how many bytes it has read, which may be none. */
size_t
tunic_mtcp_read(int handle, char *bytes, size_t len)
{
  tcp_stream *stream = manager->smap[handle].stream;
  ssize_t count;

  if (!stream)
    return 0;
  /* mTCP announces a reopened window only if it was quite shut. A peer that
   * waits for room for a whole segment would not hear of it. */
  if (stream->rcvvar->rcv_wnd < BUFFER_SIZE / 2)
    stream->need_wnd_adv = TRUE;
  count = mtcp_read(context, handle, bytes, len);
  if (stream->sndvar->on_ackq)
    link_note_call();
  return MAX(count, 0);
}

/* Returns how many bytes it has taken, which may be none. */
size_t
tunic_mtcp_write(int handle, const char *bytes, size_t len)
{
  ssize_t count = mtcp_write(context, handle, bytes, MIN(len, BUFFER_SIZE));

  if (count > 0)
    link_note_call();
  return MAX(count, 0);
}

static int
error_of(const tcp_stream *stream)
{
  switch (stream->close_reason) {
    case TCP_NOT_CLOSED:
      return 0;
    case TCP_RESET:
      return FLOW(stream)->has_stood ? ECONNRESET : ECONNREFUSED;
    case TCP_NO_MEM:
      return ENOMEM;
    default:
      return ETIMEDOUT;
  }
}

status_t
tunic_mtcp_status(int handle)
{
  const tcp_stream *stream = manager->smap[handle].stream;
  const struct tcp_send_vars *sender;
  uint32_t in_flight, buffered, mss;

  if (!stream)
    return (status_t){.has_ended = true, .error = ETIMEDOUT};
  if (!FLOW(stream)->has_stood || stream->state == TCP_ST_CLOSED)
    return (status_t){.has_stood = FLOW(stream)->has_stood,
                      .has_ended = stream->state != TCP_ST_SYN_SENT,
                      .error = error_of(stream)};
  sender = stream->sndvar;
  buffered = sender->sndbuf ? sender->sndbuf->len : 0;
  in_flight = MIN(stream->snd_nxt - sender->snd_una, buffered);
  mss = sender->eff_mss;
  return (status_t){
      .has_stood = true,
      .has_ended = stream->state != TCP_ST_ESTABLISHED,
      .error = error_of(stream),
      .unread = stream->rcvvar->rcvbuf ? stream->rcvvar->rcvbuf->merged_len : 0,
      .cwnd = MIN(sender->cwnd, BUFFER_SIZE) / mss,
      .unacked = howmany(in_flight, mss),
      .mss = mss,
      .notsent = buffered - in_flight,
  };
}

/* Closes a connection with a reset. */
void
tunic_mtcp_abort(int handle)
{
  link_finish_calls();
  if (manager->smap[handle].stream)
    flows_abort(manager->smap[handle].stream);
  FreeSocket(context, handle, FALSE);
}

/* Closes a connection. What it has taken is still sent. */
void
tunic_mtcp_close(int handle)
{
  tcp_stream *stream = manager->smap[handle].stream;

  if (!stream || !FLOW(stream)->has_stood || error_of(stream)) {
    tunic_mtcp_abort(handle);
    return;
  }
  /* The FIN carries the acknowledgement that waits here. For its sake mTCP
   * would put off the closing, in a queue that no destruction clears. */
  RemoveFromControlList(manager, stream);
  flows_orphan(stream);
  mtcp_close(context, handle);
  link_note_call();
}

/* Closes a listener, and resets the connections that nobody has accepted. */
void
tunic_mtcp_close_listener(int handle)
{
  struct tcp_listener *listener = manager->smap[handle].listener;
  tcp_stream *stream;

  while ((stream = StreamDequeue(listener->acceptq)))
    flows_abort(stream);
  /* mTCP would free it and leave it in the table. */
  ListenerHTRemove(manager->listeners, listener);
  mtcp_close(context, handle);
  listeners--;
}
