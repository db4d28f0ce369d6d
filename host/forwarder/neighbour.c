#include "neighbour.h"

enum {
  SECOND = 1000000,
  RETRY = SECOND,
  /* An address stays in use while we ask for it again. */
  REFRESH = 30 * SECOND,
  LIFETIME = 60 * SECOND,
};

void
neighbour_hear(struct neighbour *neighbour, const struct station *sender,
               uint64_t now)
{
  if (sender->ip == neighbour->station.ip)
    *neighbour = (struct neighbour){.station = *sender,
                                    .is_known = true,
                                    .ask_at = now + REFRESH,
                                    .forget_at = now + LIFETIME};
}

bool
neighbour_tick(struct neighbour *neighbour, uint64_t now)
{
  if (now < neighbour->ask_at)
    return false;
  neighbour->is_known = now < neighbour->forget_at;
  neighbour->ask_at = now + RETRY;
  return true;
}
