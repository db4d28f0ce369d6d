/* Keeps from mTCP the well-formed segments that it mishandles in their
 * connection's state. src/screen.rs has refused the malformed ones.
 *
 * Anyone on the network could:
 * - End or derail a connection with a RST or SYN that merely falls into its
 *   window. Such a segment only draws an acknowledgement, as in RFC 5961.
 * - Slip in data or a FIN without knowing what we have sent. That too only
 *   draws an acknowledgement.
 * - Silence the real peer with a timestamp from the future, in a segment that
 *   is outside the window. The timestamp is forgotten.
 * - Crash mTCP by completing a handshake for which there is no listener.
 * - Crash it with a missing or tiny MSS, by which it divides.
 * - Make it keep, and search, a record for each byte of a window. */

#include "module.h"

#include <eth_in.h>
#include <tcp_util.h>

#define DEFAULT_MSS 536
#define MIN_MSS 128
#define MAX_WINDOW_SCALE 14
#define NO_WINDOW_SCALE UINT8_MAX
#define MAX_PIECES 64

void __real_ParseTCPOptions(tcp_stream *, uint32_t, uint8_t *, int);
void
__wrap_ParseTCPOptions(tcp_stream *stream, uint32_t time, uint8_t *options,
                       int len)
{
  struct tcp_send_vars *sender = stream->sndvar;
  uint16_t own_mss = sender->mss;

  sender->mss = DEFAULT_MSS;
  sender->wscale_peer = NO_WINDOW_SCALE;
  __real_ParseTCPOptions(stream, time, options, len);
  sender->mss = MIN(MAX(sender->mss, MIN_MSS), own_mss);
  sender->eff_mss = sender->mss - (TCP_OPT_TIMESTAMP_LEN + 2);
  /* mTCP would scale its window for a peer that does not know of scaling. */
  if (sender->wscale_peer == NO_WINDOW_SCALE)
    sender->wscale_peer = sender->wscale_mine = 0;
  sender->wscale_peer = MIN(sender->wscale_peer, MAX_WINDOW_SCALE);
}

/* mTCP never forgets a SACK block, and on reaching one skips all that follows,
 * sent or not. It recovers better without them. */
void
__wrap_ParseSACKOption(tcp_stream *stream, uint32_t acknowledged,
                       uint8_t *options, int len)
{
}

/* mTCP discards a whole segment if the program has read its first byte. */
__typeof__(RBPut) __real_RBPut;
int
__wrap_RBPut(rb_manager_t buffers, struct tcp_ring_buffer *buffer, void *bytes,
             uint32_t len, uint32_t seq)
{
  uint32_t read = MAX((int32_t)(buffer->head_seq - seq), 0);

  if (read >= len)
    return 0;
  return __real_RBPut(buffers, buffer, (char *)bytes + read, len - read,
                      seq + read);
}

static bool
has_room_for_a_piece(const struct tcp_ring_buffer *buffer)
{
  const struct fragment_ctx *piece = buffer ? buffer->fctx : NULL;
  int count = 0;

  for (; piece; piece = piece->next)
    count++;
  return count < MAX_PIECES;
}

static bool
fits_sent_syn(const tcp_stream *stream, const struct tcphdr *tcp)
{
  /* This rules out a simultaneous open, for which mTCP looks for a listener.
   * It answers an acknowledgement of something else with a reset. */
  return tcp->ack && (tcp->syn || tcp->rst ||
                      ntohl(tcp->ack_seq) != stream->sndvar->iss + 1);
}

/* As in RFC 5961, section 5. highest_sent can lack a FIN that went out while
 * data was being sent again. */
static bool
is_plausible_ack(const tcp_stream *stream, uint32_t acknowledged)
{
  return TCP_SEQ_BETWEEN(acknowledged, stream->sndvar->snd_una - BUFFER_SIZE,
                         FLOW(stream)->highest_sent + 1);
}

static bool
fits_standing(tcp_stream *stream, const struct tcphdr *tcp, bool has_data)
{
  uint32_t seq = ntohl(tcp->seq), acknowledged = ntohl(tcp->ack_seq);
  uint32_t ahead = seq - stream->rcv_nxt;

  if (tcp->rst && ahead == 0)
    return true;
  if (tcp->syn || (tcp->rst && ahead < stream->rcvvar->rcv_wnd))
    EnqueueACK(manager, stream, now, ACK_OPT_AGGREGATE);
  if (tcp->syn || tcp->rst || !tcp->ack)
    return false;
  if (!is_plausible_ack(stream, acknowledged)) {
    EnqueueACK(manager, stream, now, ACK_OPT_AGGREGATE);
    return false;
  }
  /* mTCP would take a few of these for a loss, and go back to bytes that it no
   * longer has. */
  if (!has_data && TCP_SEQ_LT(acknowledged, stream->sndvar->snd_una))
    return false;
  /* Once both sides have closed, it sends no more data. The FIN comes again. */
  if (tcp->fin && stream->state == TCP_ST_FIN_WAIT_1 &&
      TCP_SEQ_LT(acknowledged, stream->sndvar->fss))
    return false;
  return !has_data || TCP_SEQ_LEQ(seq, stream->rcv_nxt) ||
         has_room_for_a_piece(stream->rcvvar->rcvbuf);
}

static bool
fits(tcp_stream *stream, const struct tcphdr *tcp, bool has_data)
{
  switch (stream->state) {
    case TCP_ST_CLOSED:
      return false;
    case TCP_ST_SYN_SENT:
      return fits_sent_syn(stream, tcp);
    case TCP_ST_SYN_RCVD:
      return !tcp->rst;
    default:
      return fits_standing(stream, tcp, has_data);
  }
}

static bool
ends_handshake(const tcp_stream *stream, const struct tcphdr *tcp)
{
  return stream->state == TCP_ST_SYN_RCVD &&
         ((tcp->rst && ntohl(tcp->seq) == stream->rcv_nxt) ||
          !ListenerHTSearch(manager->listeners, &stream->sport));
}

/* mTCP's own test. It answers such a segment, and the connection lives on. */
static bool
is_outside_window(const tcp_stream *stream, uint32_t end)
{
  return stream->state >= TCP_ST_ESTABLISHED &&
         !TCP_SEQ_BETWEEN(end, stream->rcv_nxt,
                          stream->rcv_nxt + stream->rcvvar->rcv_wnd);
}

/* Whether the segment just taken has completed the handshake. If it had data,
 * the connection may be further already: past a FIN, or out of memory. It is
 * in the listener's queue all the same, and must not expire as half open. */
static bool
has_opened(const tcp_stream *stream)
{
  return stream->state == TCP_ST_ESTABLISHED ||
         (stream->state == TCP_ST_CLOSE_WAIT &&
          stream->close_reason == TCP_NOT_CLOSED) ||
         stream->close_reason == TCP_NO_MEM;
}

__typeof__(ProcessTCPPacket) __real_ProcessTCPPacket;
int
__wrap_ProcessTCPPacket(mtcp_manager_t mtcp, uint32_t time, int interface,
                        const struct iphdr *ip, int len)
{
  const struct tcphdr *tcp = (const void *)((const uint32_t *)ip + ip->ihl);
  tcp_stream *stream = flows_find(ip->saddr, tcp->source, tcp->dest);
  uint32_t data_len = len - 4 * (ip->ihl + tcp->doff), timestamp;
  bool is_opening, is_stray;
  int result;

  if (stream && ends_handshake(stream, tcp)) {
    flows_abort(stream);
    stream = NULL;
  }
  if (!stream)
    return __real_ProcessTCPPacket(mtcp, time, interface, ip, len);
  if (!fits(stream, tcp, data_len > 0))
    return FALSE;
  /* No segment that gets this far destroys a connection that is opening. */
  is_opening = stream->state < TCP_ST_ESTABLISHED;
  is_stray = is_outside_window(stream, ntohl(tcp->seq) + data_len);
  timestamp = stream->rcvvar->ts_recent;
  result = __real_ProcessTCPPacket(mtcp, time, interface, ip, len);
  /* mTCP keeps a segment's timestamp before it looks at the window. */
  if (is_stray)
    stream->rcvvar->ts_recent = timestamp;
  if (is_opening && has_opened(stream))
    flows_establish(stream);
  return result;
}

/* mTCP reports wrong checksums here. */
__typeof__(ProcessPacket) __real_ProcessPacket;
int
__wrap_ProcessPacket(mtcp_manager_t mtcp, int interface, uint32_t time,
                     unsigned char *frame, int len)
{
  int result = __real_ProcessPacket(mtcp, interface, time, frame, len);

  totals.dropped_packets += result == ERROR;
  return result;
}
