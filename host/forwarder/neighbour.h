/* What ARP has told us of a next hop. Times are monotonic microseconds. */

#pragma once

#include "frame.h"

struct neighbour {
  struct station station;
  bool is_known;
  uint64_t ask_at, forget_at;
};

/* Takes note of an ARP message, if it is this neighbour's. */
void neighbour_hear(struct neighbour *neighbour, const struct station *sender,
                    uint64_t now);

/* Lets time pass. True if the caller must now ask for the neighbour. */
bool neighbour_tick(struct neighbour *neighbour, uint64_t now);
