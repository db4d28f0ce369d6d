/* Decides how long to sleep after a round. Times are monotonic microseconds.
 *
 * Waking an enclave costs more than a packet does. So under load packets gather
 * for longer, as a network card moderates its interrupts. With little traffic
 * they hardly wait, and in a silence the forwarder looks ever more rarely. */

#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct pace {
  uint64_t last_packet_at, period_start;
  /* The packets of this period, and whether the last was busy. */
  size_t packets;
  bool was_busy;
};

/* The pause that is due after a round that moved `packets`. */
uint64_t pace_pause(struct pace *pace, uint64_t now, size_t packets);
