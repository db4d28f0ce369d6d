/* The packet I/O module: two queues between mTCP's Ethernet frames and the
 * tunnel's IP packets, and the choice of when mTCP runs a round. */

#include "module.h"

/* mTCP counts the acknowledgements that it owes in six bits. */
#define IN_SLOTS 32
#define OUT_SLOTS 256
/* Data leaves the other slots to resets, which mTCP does not try again. */
#define DATA_SLOTS 128
#define LONGEST_WITHOUT_DATA (TOTAL_TCP_HEADER_LEN + 20)

typedef struct {
  /* This length puts the IP header on a multiple of four. */
  uint16_t len;
  uint8_t bytes[ETH_HLEN + MAX_MTU];
} __attribute__((aligned(4))) frame_t;

static frame_t in[IN_SLOTS], out[OUT_SLOTS];
static unsigned in_count, in_offered, out_first, out_count;
/* Socket calls have left work in mTCP's queues. */
static bool has_calls;
/* Another round may yield packets. */
static bool may_send;

static int32_t
count_input(struct mtcp_thread_context *thread, int interface)
{
  return in_offered;
}

static uint8_t *
get_input(struct mtcp_thread_context *thread, int interface, int index,
          uint16_t *len)
{
  *len = in[index].len;
  return in[index].bytes;
}

static uint8_t *
get_output(struct mtcp_thread_context *thread, int interface, uint16_t len)
{
  unsigned limit = len > LONGEST_WITHOUT_DATA ? DATA_SLOTS : OUT_SLOTS;
  frame_t *frame = &out[(out_first + out_count) % OUT_SLOTS];

  if (out_count >= limit || len > ETH_HLEN + settings.mtu)
    return NULL;
  out_count++;
  frame->len = len;
  return frame->bytes;
}

static int32_t
end_round(struct mtcp_thread_context *thread)
{
  thread_pause();
  return 0;
}

static void
load(void)
{
}

static void
attach(struct mtcp_thread_context *thread)
{
  manager = thread->mtcp_manager;
}

static int32_t
link_up(struct mtcp_thread_context *thread)
{
  return 0;
}

static int32_t
send_output(struct mtcp_thread_context *thread, int interface)
{
  return 0;
}

static void
release_input(struct mtcp_thread_context *thread, int interface,
              unsigned char *frame, int len)
{
}

io_module_func link_module = {
    .load_module = load,
    .init_handle = attach,
    .link_devices = link_up,
    .recv_pkts = count_input,
    .get_rptr = get_input,
    .release_pkt = release_input,
    .get_wptr = get_output,
    .send_pkts = send_output,
    .select = end_round,
};

/* mTCP ends its pass over the senders at the first whose window is full, and
 * counts on spinning to reach the others. */
__typeof__(WriteTCPDataList) __real_WriteTCPDataList;
int
__wrap_WriteTCPDataList(mtcp_manager_t mtcp, struct mtcp_sender *sender,
                        uint32_t time, int most)
{
  int left = sender->send_list_cnt;

  while (left > 0 && sender->send_list_cnt > 0 && out_count < DATA_SLOTS)
    left -= __real_WriteTCPDataList(mtcp, sender, time, left);
  return 0;
}

/* Records that a socket call has put a connection in one of mTCP's queues. */
void
link_note_call(void)
{
  has_calls = may_send = true;
}

/* Empties those queues. This must come before any packet, timer or abort that
 * could destroy a connection: mTCP would leave it in them. */
void
link_finish_calls(void)
{
  if (has_calls)
    thread_resume();
  has_calls = false;
}

/* Discards all packets on their way in or out. */
void
link_clear(void)
{
  in_count = out_count = 0;
}

/* Lets mTCP take in the packets that wait. */
void
tunic_mtcp_digest(void)
{
  if (in_count == 0)
    return;
  link_finish_calls();
  in_offered = in_count;
  thread_resume();
  in_offered = in_count = 0;
  may_send = true;
}

/* Queues a packet that has passed src/screen.rs. */
void
tunic_mtcp_input(const uint8_t *packet, size_t len)
{
  frame_t *frame = &in[in_count];

  if (len > MAX_MTU) {
    totals.dropped_packets++;
    return;
  }
  ((struct ethhdr *)frame->bytes)->h_proto = htons(ETH_P_IP);
  memcpy(frame->bytes + ETH_HLEN, packet, len);
  frame->len = ETH_HLEN + len;
  if (++in_count == IN_SLOTS)
    tunic_mtcp_digest();
}

static void
fill_output(void)
{
  const struct mtcp_sender *sender = manager->n_sender[0];

  has_calls = false;
  thread_resume();
  /* A FIN or a window probe takes one round to be queued, and one to go. */
  if (out_count == 0 && sender->control_list_cnt + sender->ack_list_cnt > 0)
    thread_resume();
  may_send = out_count > 0;
}

/* Copies the next packet, of at most the MTU. Returns its length, or 0. */
size_t
tunic_mtcp_output(uint8_t *packet)
{
  const frame_t *frame = &out[out_first];

  tunic_mtcp_digest();
  if (out_count == 0 && may_send)
    fill_output();
  if (out_count == 0)
    return 0;
  out_first = (out_first + 1) % OUT_SLOTS;
  out_count--;
  memcpy(packet, frame->bytes + ETH_HLEN, frame->len - ETH_HLEN);
  return frame->len - ETH_HLEN;
}

/* Sets the time, and runs the timers that are due. */
void
tunic_mtcp_advance(uint32_t time)
{
  if (time == now)
    return;
  tunic_mtcp_digest();
  link_finish_calls();
  now = time;
  timers_follow_clock();
  flows_expire(false);
  thread_resume();
  may_send = true;
}

/* Whether packets wait for tunic_mtcp_digest(). */
bool
tunic_mtcp_has_input(void)
{
  return in_count > 0;
}
