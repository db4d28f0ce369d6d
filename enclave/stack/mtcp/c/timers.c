/* Retransmission timers.
 *
 * mTCP keeps them in a wheel of RTO_HASH milliseconds, which misplaces a timer
 * that is due before the wheel's hand or a whole turn after it. So the hand
 * stays at the present, and timeouts stay within a turn. */

#include "module.h"

/* mTCP has no least timeout: on a short path it takes each delayed
 * acknowledgement for a loss, and gives up after a pause of a few seconds. */
#define MIN_TIMEOUT 200u
#define MAX_TIMEOUT (RTO_HASH - 100u)
/* How often a sender looks whether a shut window is due a probe. */
#define PROBE_INTERVAL 300u

/* mTCP moves the hand of an empty wheel ahead, to the first timer that it gets.
 * With one timer more in its count, it never finds the wheel empty. */
#define PHANTOM_TIMERS 1

void
timers_start(void)
{
  manager->rto_list_cnt = PHANTOM_TIMERS;
}

/* Spares an idle wheel the steps from its last use to the present. */
void
timers_follow_clock(void)
{
  if (manager->rto_list_cnt == PHANTOM_TIMERS)
    manager->rto_store->rto_now_ts = now;
}

__typeof__(AddtoRTOList) __real_AddtoRTOList;
static void
arm(tcp_stream *stream)
{
  struct tcp_send_vars *sender = stream->sndvar;
  uint32_t least = MIN_TIMEOUT << MIN(sender->nrtx, TCP_MAX_BACKOFF);

  sender->ts_rto = now + MIN(MAX(sender->rto, least), MAX_TIMEOUT);
  __real_AddtoRTOList(manager, stream);
}

/* mTCP calls this after each segment that needs an acknowledgement. */
void
__wrap_AddtoRTOList(mtcp_manager_t mtcp, tcp_stream *stream)
{
  if (TCP_SEQ_GT(stream->snd_nxt, FLOW(stream)->highest_sent))
    FLOW(stream)->highest_sent = stream->snd_nxt;
  else
    totals.retransmissions++;
  arm(stream);
}

/* mTCP calls this when an acknowledgement covers something new. Its own
 * version forgets a FIN that it sent before a fast retransmission. */
void
__wrap_UpdateRetransmissionTimer(mtcp_manager_t mtcp, tcp_stream *stream,
                                 uint32_t time)
{
  struct tcp_send_vars *sender = stream->sndvar;

  sender->nrtx = 0;
  RemoveFromRTOList(mtcp, stream);
  if (TCP_SEQ_GT(stream->snd_nxt, sender->snd_una) ||
      (sender->is_fin_sent && TCP_SEQ_LEQ(sender->snd_una, sender->fss)))
    arm(stream);
}

/* Milliseconds until mTCP has something to do by itself, or UINT32_MAX. */
uint32_t
timers_timeout(void)
{
  const struct rto_hashstore *wheel = manager->rto_store;
  bool polls =
      manager->n_sender[0]->send_list_cnt > 0 || manager->timewait_list_cnt > 0;
  uint32_t latest = polls ? PROBE_INTERVAL : UINT32_MAX;

  if (manager->rto_list_cnt == PHANTOM_TIMERS)
    return latest;
  for (uint32_t step = 0; step < MIN(latest, RTO_HASH); step++) {
    if (!TAILQ_EMPTY(&wheel->rto_list[(wheel->rto_now_idx + step) % RTO_HASH]))
      return MAX((int32_t)(wheel->rto_now_ts + step - now), 1);
  }
  return latest;
}
