/* Anyone on the link can send any bytes. Each length is checked against the
 * frame before what it covers is read, and nothing is reassembled. UDP
 * checksums are neither made nor checked: WireGuard authenticates each byte. */

#include "frame.h"

#include <rte_arp.h>
#include <rte_ip.h>
#include <rte_udp.h>

static const struct rte_ether_addr EVERYONE = {{255, 255, 255, 255, 255, 255}};

enum { TIME_TO_LIVE = 64 };

static enum frame_kind
read_arp(const uint8_t *bytes, size_t length, uint32_t own, struct arp *arp)
{
  const struct rte_arp_hdr *header = (const void *)bytes;
  if (length < sizeof *header)
    return FRAME_MALFORMED;
  uint16_t operation = ntohs(header->arp_opcode);
  if (ntohs(header->arp_hardware) != RTE_ARP_HRD_ETHER ||
      ntohs(header->arp_protocol) != RTE_ETHER_TYPE_IPV4 ||
      (operation != RTE_ARP_OP_REQUEST && operation != RTE_ARP_OP_REPLY))
    return FRAME_FOREIGN;
  arp->sender.mac = header->arp_data.arp_sha;
  arp->sender.ip = ntohl(header->arp_data.arp_sip);
  arp->asks_for_us =
      operation == RTE_ARP_OP_REQUEST && ntohl(header->arp_data.arp_tip) == own;
  bool is_sound = header->arp_hlen == RTE_ETHER_ADDR_LEN &&
                  header->arp_plen == sizeof own &&
                  rte_is_valid_assigned_ether_addr(&arp->sender.mac);
  return is_sound ? FRAME_ARP : FRAME_MALFORMED;
}

static enum frame_kind
read_ip(const uint8_t *bytes, size_t length, uint32_t own,
        struct datagram *datagram)
{
  const struct rte_ipv4_hdr *ip = (const void *)bytes;
  if (length < sizeof *ip || ip->version_ihl >> 4 != 4)
    return FRAME_MALFORMED;
  if (ntohl(ip->dst_addr) != own || ip->next_proto_id != IPPROTO_UDP)
    return FRAME_FOREIGN;
  size_t start = rte_ipv4_hdr_len(ip), end = ntohs(ip->total_length);
  if (start < sizeof *ip || start > end || end > length ||
      rte_raw_cksum(ip, start) != UINT16_MAX)
    return FRAME_MALFORMED;
  if (ntohs(ip->fragment_offset) &
      (RTE_IPV4_HDR_MF_FLAG | RTE_IPV4_HDR_OFFSET_MASK))
    return FRAME_FRAGMENT;

  const struct rte_udp_hdr *udp = (const void *)(bytes + start);
  size_t size = end - start;
  if (size <= sizeof *udp || size > sizeof *udp + MAX_PAYLOAD ||
      ntohs(udp->dgram_len) != size)
    return FRAME_MALFORMED;
  *datagram = (struct datagram){
      .source = {ntohl(ip->src_addr), ntohs(udp->src_port)},
      .port = ntohs(udp->dst_port),
      .payload = (const uint8_t *)(udp + 1),
      .length = size - sizeof *udp,
  };
  return FRAME_DATAGRAM;
}

enum frame_kind
frame_read(const uint8_t *frame, size_t length, const struct station *own,
           union contents *contents)
{
  const struct rte_ether_hdr *header = (const void *)frame;
  if (length < sizeof *header)
    return FRAME_MALFORMED;
  const uint8_t *body = frame + sizeof *header;
  length -= sizeof *header;
  uint16_t type = ntohs(header->ether_type);
  bool is_ours = rte_is_same_ether_addr(&header->dst_addr, &own->mac);
  if (type == RTE_ETHER_TYPE_IPV4 && is_ours)
    return read_ip(body, length, own->ip, &contents->datagram);
  if (type == RTE_ETHER_TYPE_ARP &&
      (is_ours || rte_is_broadcast_ether_addr(&header->dst_addr)))
    return read_arp(body, length, own->ip, &contents->arp);
  return FRAME_FOREIGN;
}

/* Returns where the body goes. */
static void *
write_ethernet(uint8_t *frame, const struct station *own,
               const struct rte_ether_addr *to, uint16_t type)
{
  struct rte_ether_hdr *header = (void *)frame;
  *header = (struct rte_ether_hdr){*to, own->mac, htons(type)};
  return header + 1;
}

static size_t
write_arp(uint8_t *frame, const struct station *own, uint16_t operation,
          const struct station *target)
{
  const struct rte_ether_addr *to =
      operation == RTE_ARP_OP_REQUEST ? &EVERYONE : &target->mac;
  struct rte_arp_hdr *arp = write_ethernet(frame, own, to, RTE_ETHER_TYPE_ARP);
  *arp = (struct rte_arp_hdr){
      .arp_hardware = htons(RTE_ARP_HRD_ETHER),
      .arp_protocol = htons(RTE_ETHER_TYPE_IPV4),
      .arp_hlen = RTE_ETHER_ADDR_LEN,
      .arp_plen = sizeof own->ip,
      .arp_opcode = htons(operation),
      .arp_data = {own->mac, htonl(own->ip), target->mac, htonl(target->ip)},
  };
  return RTE_ETHER_HDR_LEN + sizeof *arp;
}

size_t
frame_write_question(uint8_t *frame, const struct station *own, uint32_t wanted)
{
  const struct station target = {.ip = wanted};
  return write_arp(frame, own, RTE_ARP_OP_REQUEST, &target);
}

size_t
frame_write_answer(uint8_t *frame, const struct station *own,
                   const struct station *asker)
{
  return write_arp(frame, own, RTE_ARP_OP_REPLY, asker);
}

size_t
frame_write_datagram(uint8_t *frame, size_t length, const struct station *own,
                     uint16_t own_port, const struct rte_ether_addr *via,
                     struct endpoint destination)
{
  struct rte_ipv4_hdr *ip =
      write_ethernet(frame, own, via, RTE_ETHER_TYPE_IPV4);
  struct rte_udp_hdr *udp = (void *)(ip + 1);
  *ip = (struct rte_ipv4_hdr){
      .version_ihl = RTE_IPV4_VHL_DEF,
      .total_length = htons((uint16_t)(sizeof *ip + sizeof *udp + length)),
      /* A packet that may not be split needs no identifier (RFC 6864). */
      .fragment_offset = htons(RTE_IPV4_HDR_DF_FLAG),
      .time_to_live = TIME_TO_LIVE,
      .next_proto_id = IPPROTO_UDP,
      .src_addr = htonl(own->ip),
      .dst_addr = htonl(destination.ip),
  };
  ip->hdr_checksum = rte_ipv4_cksum(ip);
  *udp = (struct rte_udp_hdr){
      .src_port = htons(own_port),
      .dst_port = htons(destination.port),
      .dgram_len = htons((uint16_t)(sizeof *udp + length)),
  };
  return HEADERS_SIZE + length;
}
