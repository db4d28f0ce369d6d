/* Starting and stopping. mTCP keeps its state in globals and cannot start
 * twice, so it is only emptied between one stack and the next. */

#include "module.h"

settings_t settings;
totals_t totals;
uint32_t now;
mctx_t context;
mtcp_manager_t manager;

/* Starts a stack at the time `first`. Returns false if memory is short. */
bool
tunic_mtcp_start(const settings_t *wanted, uint32_t first)
{
  static bool is_running;

  settings = *wanted;
  settings.mtu = MIN(settings.mtu, MAX_MTU);
  totals = (totals_t){.buffer_bytes = totals.buffer_bytes};
  now = first;
  if (!is_running) {
    if (mtcp_init("") < 0 || !(context = mtcp_create_context(0)) ||
        !sockets_start())
      return false;
    timers_start();
    is_running = true;
  }
  CONFIG.eths[0].ip_addr = settings.address;
  timers_follow_clock();
  return true;
}

/* Forgets what is left once all sockets are closed. */
void
tunic_mtcp_stop(void)
{
  link_finish_calls();
  flows_expire(true);
  link_clear();
}

/* Milliseconds until a timer is due, or UINT32_MAX. */
uint32_t
tunic_mtcp_timeout(void)
{
  uint32_t timer = timers_timeout(), expiry = flows_timeout();

  return MIN(timer, expiry);
}

totals_t
tunic_mtcp_totals(void)
{
  totals.connections = manager->flow_cnt;
  return totals;
}
