/* A connection's birth and death.
 *
 * Anyone on the network could:
 * - Work out sequence numbers, which mTCP draws from rand_r() seeded with the
 *   time. Ours are keyed, as in RFC 6528.
 * - Choose ports that fall into one chain of its table. The hash is keyed.
 * - Fill the table with handshakes that never end. The oldest gives way.
 * - Fill it with connections that the program has closed and the peer never
 *   does. They expire. */

#include "module.h"

/* All flows in a queue have the same time to live, so the first is due first.
 */
typedef struct flow_queue_t {
  TAILQ_HEAD(, flow_t) flows;
  unsigned len;
} flow_queue_t;

static flow_queue_t half_open = {TAILQ_HEAD_INITIALIZER(half_open.flows), 0};
static flow_queue_t orphans = {TAILQ_HEAD_INITIALIZER(orphans.flows), 0};

static void
enqueue(flow_queue_t *queue, flow_t *flow, uint32_t time_to_live)
{
  flow->queue = queue;
  flow->expiry = now + time_to_live;
  TAILQ_INSERT_TAIL(&queue->flows, flow, link);
  queue->len++;
}

static void
dequeue(flow_t *flow)
{
  if (!flow->queue)
    return;
  TAILQ_REMOVE(&flow->queue->flows, flow, link);
  flow->queue->len--;
  flow->queue = NULL;
}

static uint64_t
keyed_hash(const tcp_stream *stream)
{
  uint32_t ends[] = {stream->saddr, stream->daddr,
                     (uint32_t)stream->sport << 16 | stream->dport};

  return settings.hash(settings.key, ends, sizeof(ends));
}

unsigned int
__wrap_HashFlow(const void *stream)
{
  return keyed_hash(stream) % NUM_BINS_FLOWS;
}

static void
choose_first_sequence_number(tcp_stream *stream)
{
  /* The table has the hash's low bits. This clock ticks every 4 us. */
  uint32_t first = (keyed_hash(stream) >> 32) + now * 250;

  stream->sndvar->iss = stream->sndvar->snd_una = stream->snd_nxt = first;
}

__typeof__(DestroyTCPStream) __real_DestroyTCPStream;
void
__wrap_DestroyTCPStream(mtcp_manager_t mtcp, tcp_stream *stream)
{
  /* mTCP would leave the socket pointing at freed memory. */
  if (stream->socket)
    stream->socket->stream = NULL;
  dequeue(FLOW(stream));
  __real_DestroyTCPStream(mtcp, stream);
}

__typeof__(CreateTCPStream) __real_CreateTCPStream;
tcp_stream *
__wrap_CreateTCPStream(mtcp_manager_t mtcp, socket_map_t socket, int type,
                       uint32_t own_address, uint16_t own_port,
                       uint32_t address, uint16_t port)
{
  bool is_crowded = mtcp->flow_cnt >= MAX_FLOWS ||
                    (!socket && half_open.len >= MAX_HALF_OPEN);
  tcp_stream *stream;

  if (is_crowded && half_open.len == 0)
    return NULL;
  if (is_crowded)
    flows_abort(&TAILQ_FIRST(&half_open.flows)->stream);
  stream = __real_CreateTCPStream(mtcp, socket, type, own_address, own_port,
                                  address, port);
  if (!stream)
    return NULL;
  choose_first_sequence_number(stream);
  stream->sndvar->mss = settings.mtu - IP_HEADER_LEN - TCP_HEADER_LEN;
  /* mTCP leaves this 0 in a connection that it accepts. That skips slow start,
   * and one early acknowledgement makes it divide by zero. */
  stream->sndvar->ssthresh = BUFFER_SIZE;
  FLOW(stream)->queue = NULL;
  FLOW(stream)->highest_sent = stream->snd_nxt;
  FLOW(stream)->has_stood = false;
  if (!socket)
    enqueue(&half_open, FLOW(stream), HALF_OPEN_TIME);
  return stream;
}

/* The connection between these ends, or NULL. */
tcp_stream *
flows_find(uint32_t address, uint16_t port, uint16_t own_port)
{
  tcp_stream ends = {.saddr = settings.address,
                     .sport = own_port,
                     .daddr = address,
                     .dport = port};

  return StreamHTSearch(manager->tcp_flow_table, &ends);
}

/* Notes that the handshake is complete. */
void
flows_establish(tcp_stream *stream)
{
  struct tcp_recv_vars *receiver = stream->rcvvar;

  dequeue(FLOW(stream));
  FLOW(stream)->has_stood = true;
  /* Without a receive buffer, mTCP neither sends nor answers probes. */
  if (!receiver->rcvbuf)
    receiver->rcvbuf = RBInit(manager->rbm_rcv, receiver->irs + 1);
}

/* Starts the time that a closed connection has to finish in. */
void
flows_orphan(tcp_stream *stream)
{
  enqueue(&orphans, FLOW(stream), ORPHAN_TIME);
}

/* Destroys a connection at once, with a reset if the peer relies on it.
 * mtcp_abort() would wait for the peer to take all that is buffered. */
void
flows_abort(tcp_stream *stream)
{
  if (FLOW(stream)->has_stood && stream->close_reason == TCP_NOT_CLOSED)
    SendTCPPacketStandalone(manager, stream->saddr, stream->sport,
                            stream->daddr, stream->dport, stream->snd_nxt,
                            stream->rcv_nxt, 0, TCP_FLAG_RST | TCP_FLAG_ACK,
                            NULL, 0, now, 0);
  __wrap_DestroyTCPStream(manager, stream);
}

static uint32_t
time_left(const flow_queue_t *queue)
{
  const flow_t *first = TAILQ_FIRST(&queue->flows);

  return first ? (uint32_t)MAX((int32_t)(first->expiry - now), 0) : UINT32_MAX;
}

static void
expire(flow_queue_t *queue, bool all)
{
  while (queue->len > 0 && (all || time_left(queue) == 0))
    flows_abort(&TAILQ_FIRST(&queue->flows)->stream);
}

/* Destroys the connections without a socket whose time is up, or all. */
void
flows_expire(bool all)
{
  expire(&half_open, all);
  expire(&orphans, all);
}

/* Milliseconds until the next one's time is up, or UINT32_MAX. */
uint32_t
flows_timeout(void)
{
  return MIN(time_left(&half_open), time_left(&orphans));
}
