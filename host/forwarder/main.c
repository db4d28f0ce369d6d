/* tunic-forwarder: carries the WireGuard messages of secureTCP nodes between a
 * network card and their enclaves. It holds no key, and no enclave trusts it.
 * See docs/forwarder.md. */

#include <signal.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "capabilities.h"
#include "control.h"
#include "listener.h"
#include "pace.h"

static atomic_bool is_stopping;

static void
stop(int number)
{
  (void)number;
  is_stopping = true;
}

static uint64_t
microseconds(void)
{
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static void
forward(struct forwarder *forwarder, uint64_t max_pause)
{
  struct pace pace = {0};
  while (!is_stopping) {
    uint64_t now = microseconds();
    struct round round = forwarder_round(forwarder, now);
    uint64_t pause = pace_pause(&pace, now, round.packets);
    if (!round.is_unfinished && max_pause)
      usleep((useconds_t)RTE_MIN(pause, max_pause));
  }
}

int
main(int count, char **arguments)
{
  static struct options options;
  static struct forwarder forwarder;
  options_parse(&options, count, arguments);
  signal(SIGPIPE, SIG_IGN);
  signal(SIGINT, stop);
  signal(SIGTERM, stop);

  /* First, so that a second forwarder never touches the first one's card. */
  int listener = listener_open(options.socket);
  forwarder_open(&forwarder, &options);
  capabilities_drop();
  control_start(listener, &forwarder, &options);
  listener_announce();
  forward(&forwarder, options.max_pause_us);
  forwarder_close(&forwarder);
  return 0;
}
