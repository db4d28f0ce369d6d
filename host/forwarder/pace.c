#include "pace.h"

enum {
  LIGHT_PAUSE = 200,
  BUSY_PAUSE = 1000,
  /* Load is judged over periods of this length. */
  PERIOD = 10000,
  /* More than one request at a time can make in a period. */
  BUSY_PACKETS = 100,
  /* A silence earns a pause of this fraction of it. */
  BACKOFF = 8,
};

uint64_t
pace_pause(struct pace *pace, uint64_t now, size_t packets)
{
  if (now - pace->period_start >= PERIOD) {
    pace->was_busy = pace->packets >= BUSY_PACKETS;
    pace->period_start = now;
    pace->packets = 0;
  }
  pace->packets += packets;
  if (packets)
    pace->last_packet_at = now;
  uint64_t least = pace->was_busy ? BUSY_PAUSE : LIGHT_PAUSE;
  uint64_t earned = (now - pace->last_packet_at) / BACKOFF;
  return earned > least ? earned : least;
}
