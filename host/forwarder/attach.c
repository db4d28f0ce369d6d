#include "attach.h"

#include <string.h>

const char *const REFUSAL_NAMES[REFUSALS] = {
    [REFUSED_REQUEST] = "request",     [REFUSED_VERSION] = "version",
    [REFUSED_FORBIDDEN] = "forbidden", [REFUSED_ROUTE] = "route",
    [REFUSED_MEMORY] = "memory",       [REFUSED_PORT_TAKEN] = "port-taken",
    [REFUSED_FULL] = "full",
};

static struct verdict
refuse(enum refusal refusal, const char *advice)
{
  return (struct verdict){.refusal = refusal, .advice = advice};
}

static const char *
next_word(char **rest)
{
  return *rest ? strsep(rest, " ") : "";
}

struct verdict
attach(struct forwarder *forwarder, const struct options *options, char *line,
       int memory, uid_t user)
{
  struct node node = {0};
  if (strcmp(next_word(&line), "attach") != 0)
    return refuse(REFUSED_REQUEST, "send one line in one piece: 'metrics', or "
                                   "'attach 1 PORT GATEWAY:PORT'");
  if (strcmp(next_word(&line), "1") != 0)
    return refuse(REFUSED_VERSION, "this forwarder speaks version 1; use the "
                                   "node's release of the forwarder");
  if (!parse_port(next_word(&line), &node.port) ||
      !parse_endpoint(next_word(&line), &node.gateway) || line)
    return refuse(REFUSED_REQUEST,
                  "give a port from 1 to 65535, and the gateway as a remote "
                  "IPv4 address and port, like 192.0.2.1:51820");
  if (!options_allow(options, node.port, user))
    return refuse(REFUSED_FORBIDDEN, "this port is not kept for this user; "
                                     "give the forwarder --port PORT=USER");
  node.next_hop.station.ip = next_hop(&options->subnet, node.gateway.ip);
  if (!node.next_hop.station.ip)
    return refuse(REFUSED_ROUTE,
                  "the gateway is no other host on the forwarder's subnet; "
                  "check its address, or give the forwarder --router");
  const char *fault = rings_open(&node.rings, memory);
  if (fault)
    return refuse(REFUSED_MEMORY, fault);

  enum addition addition = forwarder_add(forwarder, &node);
  if (addition == ADDED)
    return (struct verdict){.port = node.port};
  rings_close(&node.rings);
  if (addition == PORT_TAKEN)
    return refuse(REFUSED_PORT_TAKEN,
                  "another node has this port; give each its own");
  return refuse(REFUSED_FULL, "the forwarder serves as many nodes as it can; "
                              "run another on another card");
}
