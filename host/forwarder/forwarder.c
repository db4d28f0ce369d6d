/* A node that floods or stalls harms no other. Each round takes a bounded share
 * from each, in turn, and none is ever waited for. A node chooses no header: it
 * sends from its own port to its own gateway, and hears only that. */

#include "forwarder.h"

#include <errno.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

#include "log.h"

/* The most packets that a round takes from the card, and from each node. */
enum { SHARE = 4 * BURST };

void
forwarder_open(struct forwarder *forwarder, const struct options *options)
{
  /* This kind of lock is handed to whoever waits, even under full load. */
  pthread_mutexattr_t fair;
  pthread_mutexattr_init(&fair);
  pthread_mutexattr_setprotocol(&fair, PTHREAD_PRIO_INHERIT);
  if (pthread_mutex_init(&forwarder->lock, &fair) != 0)
    die("this kernel has no priority-inheriting locks");
  forwarder->bell = socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
  if (forwarder->bell < 0)
    die("cannot make the socket that wakes enclaves: %s", strerror(errno));
  nic_open(&forwarder->nic, options->eal_count, options->eal);
  forwarder->own = (struct station){forwarder->nic.mac, options->subnet.own};
}

void
forwarder_close(struct forwarder *forwarder)
{
  pthread_mutex_lock(&forwarder->lock);
  nic_close(&forwarder->nic);
}

static struct node *
find(struct state *state, uint16_t port)
{
  for (size_t i = 0; i < state->node_count; i++)
    if (state->nodes[i].port == port)
      return &state->nodes[i];
  return NULL;
}

static uint8_t *
bytes_of(struct rte_mbuf *frame)
{
  return rte_pktmbuf_mtod(frame, uint8_t *);
}

static void
deliver(struct state *state, const struct datagram *datagram)
{
  struct node *node = find(state, datagram->port);
  if (!node) {
    state->dropped[NO_NODE]++;
  } else if (datagram->source.ip != node->gateway.ip ||
             datagram->source.port != node->gateway.port) {
    node->dropped[STRANGER]++;
  } else if (!rings_put(&node->rings, datagram->payload, datagram->length)) {
    node->dropped[RING_FULL]++;
  } else {
    node->packets[IN]++;
    node->bytes[IN] += datagram->length;
  }
}

static void
hear_arp(struct forwarder *forwarder, const struct arp *arp, uint64_t now)
{
  struct state *state = &forwarder->state;
  for (size_t i = 0; i < state->node_count; i++)
    neighbour_hear(&state->nodes[i].next_hop, &arp->sender, now);
  struct rte_mbuf *frame;
  if (arp->asks_for_us && (frame = nic_new_frame(&forwarder->nic)))
    nic_queue(
        &forwarder->nic, frame,
        frame_write_answer(bytes_of(frame), &forwarder->own, &arp->sender));
}

static void
dispatch(struct forwarder *forwarder, struct rte_mbuf *frame, uint64_t now)
{
  struct state *state = &forwarder->state;
  union contents contents;
  switch (frame_read(bytes_of(frame), frame->data_len, &forwarder->own,
                     &contents)) {
    case FRAME_DATAGRAM:
      deliver(state, &contents.datagram);
      break;
    case FRAME_ARP:
      hear_arp(forwarder, &contents.arp, now);
      break;
    case FRAME_FOREIGN:
      state->dropped[FOREIGN]++;
      break;
    case FRAME_FRAGMENT:
      state->dropped[FRAGMENT]++;
      break;
    case FRAME_MALFORMED:
      state->dropped[MALFORMED]++;
      break;
  }
}

/* Returns how many frames it took from the card. */
static size_t
receive(struct forwarder *forwarder, uint64_t now)
{
  struct rte_mbuf *frames[BURST];
  size_t total = 0;
  uint16_t count;
  /* Some drivers give short bursts while they have more. */
  while (total < SHARE && (count = nic_receive(&forwarder->nic, frames))) {
    for (uint16_t i = 0; i < count; i++)
      dispatch(forwarder, frames[i], now);
    rte_pktmbuf_free_bulk(frames, count);
    total += count;
  }
  return total;
}

static void
publish(struct forwarder *forwarder, struct node *node)
{
  const struct sockaddr_in enclave = {
      .sin_family = AF_INET,
      .sin_port = htons(rings_publish(&node->rings)),
      .sin_addr = {htonl(INADDR_LOOPBACK)},
  };
  if (!enclave.sin_port)
    return;
  /* An enclave that misses this looks by itself within a second. */
  sendto(forwarder->bell, "", 1, 0, (const void *)&enclave, sizeof enclave);
  node->wakeups++;
}

/* Returns how many packets it took from the node. They wait in its ring while
 * the next hop is unknown or the card is behind. */
static size_t
transmit(struct forwarder *forwarder, struct node *node, uint64_t now)
{
  struct nic *nic = &forwarder->nic;
  const struct station *own = &forwarder->own, *via = &node->next_hop.station;
  struct rte_mbuf *frame;
  if (neighbour_tick(&node->next_hop, now) && (frame = nic_new_frame(nic)))
    nic_queue(nic, frame, frame_write_question(bytes_of(frame), own, via->ip));
  if (!node->next_hop.is_known)
    return 0;
  if (!rings_refresh(&node->rings))
    node->dropped[BAD_COUNTER]++;

  size_t taken = 0;
  while (taken < SHARE && rings_have_packet(&node->rings) &&
         (frame = nic_new_frame(nic))) {
    taken++;
    size_t length = rings_take(&node->rings, bytes_of(frame) + HEADERS_SIZE);
    if (!length) {
      node->dropped[BAD_LENGTH]++;
      rte_pktmbuf_free(frame);
      continue;
    }
    nic_queue(nic, frame,
              frame_write_datagram(bytes_of(frame), length, own, node->port,
                                   &via->mac, node->gateway));
    node->packets[OUT]++;
    node->bytes[OUT] += length;
  }
  return taken;
}

struct round
forwarder_round(struct forwarder *forwarder, uint64_t now)
{
  pthread_mutex_lock(&forwarder->lock);
  struct state *state = &forwarder->state;
  size_t received = receive(forwarder, now);
  struct round round = {received, received >= SHARE};
  size_t first = forwarder->turn;
  for (size_t i = 0; i < state->node_count; i++) {
    size_t index = (first + i) % state->node_count;
    size_t taken = transmit(forwarder, &state->nodes[index], now);
    publish(forwarder, &state->nodes[index]);
    /* If the card fills up, the next round starts with who was left out. */
    if (taken)
      forwarder->turn = index + 1;
    round.packets += taken;
    round.is_unfinished |= taken == SHARE;
  }
  nic_flush(&forwarder->nic);
  pthread_mutex_unlock(&forwarder->lock);
  return round;
}

enum addition
forwarder_add(struct forwarder *forwarder, const struct node *node)
{
  pthread_mutex_lock(&forwarder->lock);
  struct state *state = &forwarder->state;
  enum addition result = find(state, node->port)          ? PORT_TAKEN
                         : state->node_count == MAX_NODES ? TOO_MANY
                                                          : ADDED;
  if (result == ADDED)
    state->nodes[state->node_count++] = *node;
  pthread_mutex_unlock(&forwarder->lock);
  return result;
}

void
forwarder_remove(struct forwarder *forwarder, uint16_t port)
{
  pthread_mutex_lock(&forwarder->lock);
  struct state *state = &forwarder->state;
  struct node *node = find(state, port);
  const struct rings rings = node->rings;
  *node = state->nodes[--state->node_count];
  pthread_mutex_unlock(&forwarder->lock);
  rings_close(&rings);
}

void
forwarder_copy_state(struct forwarder *forwarder, struct state *copy)
{
  pthread_mutex_lock(&forwarder->lock);
  *copy = forwarder->state;
  copy->is_link_up = nic_is_up(&forwarder->nic);
  copy->dropped[MISSED] = nic_missed(&forwarder->nic);
  pthread_mutex_unlock(&forwarder->lock);
}
