/* A node's packet memory: one ring to its enclave, and one from it. The layout
 * is that of enclave/stack/core/src/packets.rs. */

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct rings {
  struct memory *memory;
  /* Our own positions, which the node cannot move. */
  uint64_t written, read;
  /* How far the enclave knows them. */
  uint64_t published_written, published_read;
  /* How far the enclave had come when we last looked. */
  uint64_t their_read, their_written;
};

/* Maps `fd`, and goes on where the previous forwarder stopped. Returns NULL, or
 * a sentence on what is wrong with it. */
const char *rings_open(struct rings *rings, int fd);
void rings_close(const struct rings *rings);

/* Appends at most MAX_PAYLOAD bytes. False if the ring is full. */
bool rings_put(struct rings *rings, const uint8_t *payload, size_t length);

/* Looks what the enclave has written. False if its counter was impossible, in
 * which case all up to there is skipped. */
bool rings_refresh(struct rings *rings);
/* Whether rings_refresh() saw a packet that is not taken yet. */
bool rings_have_packet(const struct rings *rings);
/* Takes that packet, into room for MAX_PAYLOAD bytes. Returns its length, or 0
 * if that was impossible. */
size_t rings_take(struct rings *rings, uint8_t *payload);

/* Tells the enclave what was put and taken. Returns the UDP port on loopback at
 * which it must now be woken, or 0. */
uint16_t rings_publish(struct rings *rings);
