#include "nic.h"

#include <string.h>

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>

#include "log.h"

enum {
  /* These hold what 5 Gbit/s brings in the longest default pause. */
  RX_DESCRIPTORS = 4096,
  TX_DESCRIPTORS = 1024,
  POOL_CACHE = 256,
  POOL_SIZE = 8191,
};

static void
check(int result, const char *step)
{
  if (result < 0)
    die("cannot %s: %s", step, rte_strerror(-result));
}

void
nic_open(struct nic *nic, int eal_count, char **eal)
{
  if (rte_eal_init(eal_count, eal) < 0)
    die("DPDK did not start; its messages above say why");
  if (rte_eth_dev_count_avail() != 1)
    die("DPDK found %u network cards; name exactly one with -a or --vdev, and "
        "check that its driver is installed and that this user may open it",
        rte_eth_dev_count_avail());

  uint16_t port = (uint16_t)rte_eth_find_next_owned_by(0, RTE_ETH_DEV_NO_OWNER);
  uint16_t rx = RX_DESCRIPTORS, tx = TX_DESCRIPTORS;
  unsigned numa = rte_socket_id();
  *nic = (struct nic){.port = port};
  nic->pool = rte_pktmbuf_pool_create("frames", POOL_SIZE, POOL_CACHE, 0,
                                      RTE_MBUF_DEFAULT_BUF_SIZE, (int)numa);
  if (!nic->pool)
    die("cannot make the packet buffers: %s; give DPDK 64 MB",
        rte_strerror(rte_errno));

  const struct rte_eth_conf no_offloads = {0};
  check(rte_eth_dev_configure(port, 1, 1, &no_offloads), "configure the card");
  check(rte_eth_dev_adjust_nb_rx_tx_desc(port, &rx, &tx), "size its queues");
  check(rte_eth_rx_queue_setup(port, 0, rx, numa, NULL, nic->pool),
        "set up the receive queue");
  check(rte_eth_tx_queue_setup(port, 0, tx, numa, NULL),
        "set up the transmit queue");
  check(rte_eth_dev_start(port), "start the card");
  check(rte_eth_macaddr_get(port, &nic->mac), "read the card's address");
}

void
nic_close(struct nic *nic)
{
  rte_pktmbuf_free_bulk(nic->queue, nic->queued);
  if (rte_eth_dev_stop(nic->port) == 0)
    rte_eth_dev_close(nic->port);
  rte_eal_cleanup();
}

uint16_t
nic_receive(struct nic *nic, struct rte_mbuf *frames[BURST])
{
  return rte_eth_rx_burst(nic->port, 0, frames, BURST);
}

struct rte_mbuf *
nic_new_frame(struct nic *nic)
{
  if (nic->queued == BURST)
    nic_flush(nic);
  return nic->queued < BURST ? rte_pktmbuf_alloc(nic->pool) : NULL;
}

void
nic_queue(struct nic *nic, struct rte_mbuf *frame, size_t length)
{
  /* Not every driver pads a short frame. */
  const size_t least = RTE_ETHER_MIN_LEN - RTE_ETHER_CRC_LEN;
  if (length < least) {
    memset(rte_pktmbuf_mtod(frame, char *) + length, 0, least - length);
    length = least;
  }
  frame->pkt_len = frame->data_len = (uint16_t)length;
  nic->queue[nic->queued++] = frame;
}

void
nic_flush(struct nic *nic)
{
  if (!nic->queued)
    return;
  uint16_t sent = rte_eth_tx_burst(nic->port, 0, nic->queue, nic->queued);
  nic->queued -= sent;
  memmove(nic->queue, nic->queue + sent, nic->queued * sizeof *nic->queue);
}

bool
nic_is_up(const struct nic *nic)
{
  struct rte_eth_link link;
  return rte_eth_link_get_nowait(nic->port, &link) == 0 && link.link_status;
}

uint64_t
nic_missed(const struct nic *nic)
{
  struct rte_eth_stats stats;
  if (rte_eth_stats_get(nic->port, &stats) != 0)
    return 0;
  return stats.imissed + stats.ierrors + stats.rx_nombuf;
}
