/* Outer addresses. All are IPv4 and, like ports, in the host's byte order. */

#pragma once

#include <stdbool.h>
#include <stdint.h>

/* For printf. */
#define IP_FORMAT "%u.%u.%u.%u"
#define IP_PARTS(ip) (ip) >> 24, (ip) >> 16 & 255, (ip) >> 8 & 255, (ip)&255

struct endpoint {
  uint32_t ip;
  uint16_t port;
};

/* The forwarder's place on its link. */
struct subnet {
  uint32_t own;
  uint32_t mask;
  /* 0 if there is none. */
  uint32_t router;
};

/* Each takes the whole of `text`, and returns false if that is anything else.
 * An address must be one that a single remote host can have. */
bool parse_number(const char *text, uint32_t least, uint32_t most,
                  uint32_t *number);
bool parse_port(const char *text, uint16_t *port);
bool parse_ip(const char *text, uint32_t *ip);
/* "192.0.2.1:51820" */
bool parse_endpoint(const char *text, struct endpoint *endpoint);
/* "192.0.2.2/24" */
bool parse_subnet(const char *text, struct subnet *subnet);

/* The neighbour that takes packets for `ip`, or 0 if none does. */
uint32_t next_hop(const struct subnet *subnet, uint32_t ip);
