/* Reads and writes Ethernet frames: ARP, and UDP over IPv4. It does no I/O. */

#pragma once

#include <stddef.h>

#include <rte_ether.h>

#include "address.h"

enum {
  /* Ethernet, IPv4 without options, and UDP. */
  HEADERS_SIZE = 42,
  /* What is left of an MTU of 1500. */
  MAX_PAYLOAD = 1472,
};

struct station {
  struct rte_ether_addr mac;
  uint32_t ip;
};

enum frame_kind {
  FRAME_DATAGRAM,
  FRAME_ARP,
  /* Of another protocol, or for another host. */
  FRAME_FOREIGN,
  FRAME_FRAGMENT,
  FRAME_MALFORMED,
};

struct datagram {
  struct endpoint source;
  uint16_t port;
  /* 1 to MAX_PAYLOAD bytes, within the frame. */
  const uint8_t *payload;
  size_t length;
};

struct arp {
  struct station sender;
  bool asks_for_us;
};

union contents {
  struct datagram datagram;
  struct arp arp;
};

/* Fills in the member of `contents` that goes with the result, if any. */
enum frame_kind frame_read(const uint8_t *frame, size_t length,
                           const struct station *own, union contents *contents);

/* Each returns the length of the frame. */
size_t frame_write_question(uint8_t *frame, const struct station *own,
                            uint32_t wanted);
size_t frame_write_answer(uint8_t *frame, const struct station *own,
                          const struct station *asker);
/* Puts headers before the `length` bytes that stand at HEADERS_SIZE. */
size_t frame_write_datagram(uint8_t *frame, size_t length,
                            const struct station *own, uint16_t own_port,
                            const struct rte_ether_addr *via,
                            struct endpoint destination);
