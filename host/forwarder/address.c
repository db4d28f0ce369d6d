#include "address.h"

#include <arpa/inet.h>
#include <string.h>

bool
parse_number(const char *text, uint32_t least, uint32_t most, uint32_t *number)
{
  uint64_t value = 0;
  for (const char *digit = text; *digit; digit++) {
    if (*digit < '0' || *digit > '9' || value > most)
      return false;
    value = value * 10 + (uint64_t)(*digit - '0');
  }
  *number = (uint32_t)value;
  return *text && value >= least && value <= most;
}

bool
parse_port(const char *text, uint16_t *port)
{
  uint32_t number;
  if (!parse_number(text, 1, UINT16_MAX, &number))
    return false;
  *port = (uint16_t)number;
  return true;
}

bool
parse_ip(const char *text, uint32_t *ip)
{
  struct in_addr address;
  if (inet_pton(AF_INET, text, &address) != 1)
    return false;
  *ip = ntohl(address.s_addr);
  uint32_t first = *ip >> 24;
  return first != 0 && first != IN_LOOPBACKNET && first < 224;
}

/* Parses the address before `separator`. Returns what follows, or NULL. */
static const char *
parse_ip_before(const char *text, char separator, uint32_t *ip)
{
  char head[INET_ADDRSTRLEN] = "";
  const char *end = strchr(text, separator);
  if (!end || (size_t)(end - text) >= sizeof head)
    return NULL;
  memcpy(head, text, (size_t)(end - text));
  return parse_ip(head, ip) ? end + 1 : NULL;
}

bool
parse_endpoint(const char *text, struct endpoint *endpoint)
{
  const char *port = parse_ip_before(text, ':', &endpoint->ip);
  return port && parse_port(port, &endpoint->port);
}

/* Whether `ip` names the subnet itself or its broadcast. A /31 has neither. */
static bool
is_reserved(const struct subnet *subnet, uint32_t ip)
{
  uint32_t hosts = ~subnet->mask;
  return hosts > 1 && ((ip & hosts) == 0 || (ip & hosts) == hosts);
}

bool
parse_subnet(const char *text, struct subnet *subnet)
{
  uint32_t bits;
  const char *prefix = parse_ip_before(text, '/', &subnet->own);
  if (!prefix || !parse_number(prefix, 1, 32, &bits))
    return false;
  subnet->mask = UINT32_MAX << (32 - bits);
  return !is_reserved(subnet, subnet->own);
}

uint32_t
next_hop(const struct subnet *subnet, uint32_t ip)
{
  if ((ip ^ subnet->own) & subnet->mask)
    return subnet->router;
  return ip == subnet->own || is_reserved(subnet, ip) ? 0 : ip;
}
