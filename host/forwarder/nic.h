/* The network card, through any of DPDK's poll-mode drivers. */

#pragma once

#include <stdbool.h>

#include <rte_ether.h>
#include <rte_mbuf.h>

/* The frames that pass to or from the driver at once. */
enum { BURST = 64 };

struct nic {
  uint16_t port;
  struct rte_ether_addr mac;
  struct rte_mempool *pool;
  /* Frames that the driver has not taken yet. */
  struct rte_mbuf *queue[BURST];
  uint16_t queued;
};

/* Starts DPDK and its only card, or exits. */
void nic_open(struct nic *nic, int eal_count, char **eal);
void nic_close(struct nic *nic);

/* Returns how many frames it got. The caller frees them. */
uint16_t nic_receive(struct nic *nic, struct rte_mbuf *frames[BURST]);

/* An empty frame, or NULL while the card is behind. It must be queued or freed
 * before the next is asked for. */
struct rte_mbuf *nic_new_frame(struct nic *nic);
void nic_queue(struct nic *nic, struct rte_mbuf *frame, size_t length);
/* Gives the driver as much of the queue as it takes. */
void nic_flush(struct nic *nic);

bool nic_is_up(const struct nic *nic);
/* The frames that the card or its driver lost on the way in. */
uint64_t nic_missed(const struct nic *nic);
