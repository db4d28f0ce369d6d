#include "options.h"

#include <getopt.h>
#include <pwd.h>
#include <string.h>

#include "log.h"

static const char HELP[] =
    "Carries the WireGuard messages of secureTCP nodes between a network\n"
    "card and their enclaves.\n"
    "\n"
    "Usage: tunic-forwarder --address IP/PREFIX [OPTION]... -- EAL-OPTION...\n"
    "\n"
    "  --address IP/PREFIX  Its IPv4 address, which the kernel must not have\n"
    "  --router IP          The next hop to gateways outside that subnet\n"
    "  --socket PATH        Where nodes attach\n"
    "                       [default: /run/tunic-forwarder/socket]\n"
    "  --port PORT=USER     Keep a UDP port for a user's node. With any of\n"
    "                       these, all other ports are refused\n"
    "  --max-pause MICROS   The longest sleep when idle; 0 never sleeps\n"
    "                       [default: 10000]\n"
    "  --help               Print this\n"
    "\n"
    "DPDK's EAL options must give it exactly one network card:\n"
    "  -l 1 --in-memory -a 0000:03:00.0\n"
    "  -l 1 --no-pci --no-huge --no-shconf --vdev net_af_packet0,iface=eth1\n";

enum { DEFAULT_PAUSE_US = 10000, LONGEST_PAUSE_US = 100000 };

static uid_t
find_user(const char *name)
{
  uint32_t number;
  if (parse_number(name, 0, UINT32_MAX - 1, &number))
    return number;
  const struct passwd *user = getpwnam(name);
  if (!user)
    die("--port names the user '%s', who does not exist", name);
  return user->pw_uid;
}

static const struct reservation *
find_reservation(const struct options *options, uint16_t port)
{
  for (size_t i = 0; i < options->reservation_count; i++)
    if (options->reservations[i].port == port)
      return &options->reservations[i];
  return NULL;
}

static void
reserve(struct options *options, const char *text)
{
  char digits[6];
  int user_at = 0;
  uint16_t port;
  if (sscanf(text, "%5[0-9]=%n", digits, &user_at) != 1 || !user_at ||
      !parse_port(digits, &port))
    die("--port takes a port and a user, like 51821=relay, not '%s'", text);
  if (find_reservation(options, port))
    die("--port gives %u twice; each node needs a port of its own", port);
  if (options->reservation_count == MAX_NODES)
    die("--port is given more than %d times, the most nodes that one "
        "forwarder serves",
        MAX_NODES);
  options->reservations[options->reservation_count++] =
      (struct reservation){port, find_user(text + user_at)};
}

static void
take(struct options *options, int option, const char *value)
{
  switch (option) {
    case 'a':
      if (!parse_subnet(value, &options->subnet))
        die("--address takes a host's IPv4 address and prefix length, like "
            "192.0.2.2/24, not '%s'",
            value);
      break;
    case 'r':
      if (!parse_ip(value, &options->subnet.router))
        die("--router takes a host's IPv4 address, not '%s'", value);
      break;
    case 's':
      options->socket = value;
      break;
    case 'p':
      reserve(options, value);
      break;
    case 'm':
      if (!parse_number(value, 0, LONGEST_PAUSE_US, &options->max_pause_us))
        die("--max-pause takes 0 to %d microseconds, not '%s'",
            LONGEST_PAUSE_US, value);
      break;
    case 'h':
      fputs(HELP, stdout);
      exit(0);
    default:
      die("see --help; DPDK's own options go after --");
  }
}

void
options_parse(struct options *options, int count, char **arguments)
{
  static const struct option known[] = {
      {"address", required_argument, NULL, 'a'},
      {"router", required_argument, NULL, 'r'},
      {"socket", required_argument, NULL, 's'},
      {"port", required_argument, NULL, 'p'},
      {"max-pause", required_argument, NULL, 'm'},
      {"help", no_argument, NULL, 'h'},
      {0},
  };
  *options = (struct options){.socket = "/run/tunic-forwarder/socket",
                              .max_pause_us = DEFAULT_PAUSE_US};
  int option;
  while ((option = getopt_long(count, arguments, "+h", known, NULL)) != -1)
    take(options, option, optarg);

  const struct subnet *subnet = &options->subnet;
  if (!subnet->own)
    die("--address is missing; see --help");
  if (subnet->router && next_hop(subnet, subnet->router) != subnet->router)
    die("--router must be another host than --address");
  /* Left to itself, DPDK would take every card that it can drive. */
  if (optind == count || strcmp(arguments[optind - 1], "--") != 0)
    die("name the network card in DPDK's options, after --; see --help");

  options->eal = &arguments[optind - 1];
  options->eal[0] = arguments[0];
  options->eal_count = count - optind + 1;
}

bool
options_allow(const struct options *options, uint16_t port, uid_t user)
{
  const struct reservation *reservation = find_reservation(options, port);
  return reservation ? reservation->user == user : !options->reservation_count;
}
