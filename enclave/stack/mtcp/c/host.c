/* All that mTCP would ask of the host, answered without the host.
 *
 * A hostile host could:
 * - Read addresses, ports and rates in mTCP's messages. They go nowhere.
 * - Feed it a configuration, routes or neighbours. It reads no file, and has
 *   one route to one neighbour, which is the tunnel.
 * - Set its clock, or end it with a signal. It has the stack's time, and
 *   installs no handler.
 * build.rs refuses a library that calls anything which is not covered here.
 *
 * The names without __wrap_ keep mTCP's own files for these jobs out of the
 * link. */

#include "module.h"

#include <arp.h>
#include <config.h>

/* Without a value, each would only be tentative, and yield to mTCP's own. */
struct mtcp_config CONFIG = {0};
struct mtcp_manager *g_mtcp[MAX_CPUS] = {0};
addr_pool_t ap[ETH_NUM] = {0};
int num_cpus = 1, num_queues = 1;
io_module_func *current_iomodule_func = &link_module;

int
LoadConfiguration(const char *path)
{
  static struct eth_table interface;
  static int interface_index;
  /* mTCP passes over a route with prefix 0, but matches by the mask alone. */
  static struct route_table everywhere = {.mask = 0, .prefix = 1};

  CONFIG = (struct mtcp_config){
      .eths = &interface,
      .eths_num = 1,
      .nif_to_eidx = &interface_index,
      .rtable = &everywhere,
      .routes = 1,
      .num_cores = 1,
      /* Listeners and the epoll set take handles too. */
      .max_concurrency = MAX_FLOWS + MAX_LISTENERS + 1,
      .max_num_buffers = MAX_FLOWS,
      .rcvbuf_size = BUFFER_SIZE,
      .sndbuf_size = BUFFER_SIZE,
      /* Its default ends every connection that is idle for 30 seconds. */
      .tcp_timeout = 0,
  };
  return 0;
}

int
GetNumCPUs(void)
{
  return 1;
}

unsigned char *
GetDestinationHWaddr(uint32_t address, uint8_t is_gateway)
{
  static unsigned char tunnel[ETH_ALEN];
  return tunnel;
}

int
__wrap_gettimeofday(struct timeval *time, void *zone)
{
  *time = (struct timeval){.tv_sec = now / 1000, .tv_usec = now % 1000 * 1000};
  return 0;
}

/* mTCP does not start without a log file, though it writes nothing to it. */
FILE *
__wrap_fopen(const char *path, const char *mode)
{
  static char nowhere;
  return (FILE *)&nowhere;
}

/* On x86-64, a function may ignore its arguments, whatever they are. */
static long
ignored(void)
{
  return 0;
}

static long
forbidden(void)
{
  abort();
}

#define IGNORED(name)                                                          \
  long ignored_##name(void) __asm__(#name) __attribute__((alias("ignored")))
#define FORBIDDEN(name)                                                        \
  long __wrap_##name(void) __attribute__((alias("forbidden")))

/* Messages and logs. */
IGNORED(__wrap_fflush);
IGNORED(__wrap_fprintf);
IGNORED(__wrap_fwrite);
IGNORED(__wrap_perror);
IGNORED(__wrap_printf);
IGNORED(__wrap_putchar);
IGNORED(__wrap_puts);
IGNORED(flush_log_data);
IGNORED(InitLogThreadContext);
IGNORED(PrintARPTable);
IGNORED(PrintConfiguration);
IGNORED(PrintInterfaceInfo);
IGNORED(PrintRoutingTable);
IGNORED(thread_printf);

/* The machine. The time is only asked for as a seed; see flows.c. */
IGNORED(__wrap_mlockall);
IGNORED(__wrap_signal);
IGNORED(__wrap_time);
IGNORED(FetchEndianType);
IGNORED(mtcp_core_affinitize);

/* Routes and neighbours, and the protocols that never get this far. */
IGNORED(ARPTimer);
IGNORED(LoadARPTable);
IGNORED(ProcessARPPacket);
IGNORED(ProcessICMPPacket);
IGNORED(RequestARP);
IGNORED(SetRoutingTable);

/* Only its blocking calls, its signal handler and its ending use these. */
FORBIDDEN(clock_gettime);
FORBIDDEN(exit);
FORBIDDEN(fclose);
FORBIDDEN(pthread_cond_timedwait);
FORBIDDEN(pthread_cond_wait);
FORBIDDEN(pthread_join);
FORBIDDEN(pthread_kill);
FORBIDDEN(sched_getcpu);
FORBIDDEN(usleep);
FORBIDDEN(write);
