/* Usage: plain INTERFACE OWN-IP OWN-PORT NODE-IP NODE-PORT
 * The gateway of a node without a tunnel: it passes plain IP packets between a
 * new tun interface and UDP. */

#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common.h"

/* Passes on a batch. What the other side does not take is lost. */
static void
pass(int from, int to)
{
  char packet[2048];
  for (int i = 0; i < MAX_EVENTS; i++) {
    ssize_t length = read(from, packet, sizeof packet);
    if (length < 0 || write(to, packet, (size_t)length) < 0)
      return;
  }
}

int
main(int count, char **arguments)
{
  if (count != 6)
    errx(2, "usage: plain INTERFACE OWN-IP OWN-PORT NODE-IP NODE-PORT");
  struct ifreq interface = {.ifr_flags = IFF_TUN | IFF_NO_PI};
  snprintf(interface.ifr_name, IFNAMSIZ, "%s", arguments[1]);
  int tun = MUST(open("/dev/net/tun", O_RDWR | O_NONBLOCK));
  MUST(ioctl(tun, TUNSETIFF, &interface));

  struct sockaddr_in own = endpoint(arguments[2], arguments[3]);
  struct sockaddr_in node = endpoint(arguments[4], arguments[5]);
  int udp = MUST(socket(AF_INET, SOCK_DGRAM | SOCK_NONBLOCK, 0));
  MUST(bind(udp, (void *)&own, sizeof own));
  MUST(connect(udp, (void *)&node, sizeof node));

  int epoll = MUST(epoll_create1(0));
  watch(epoll, EPOLL_CTL_ADD, tun, EPOLLIN, NULL);
  watch(epoll, EPOLL_CTL_ADD, udp, EPOLLIN, NULL);
  puts("ready");
  fflush(stdout);
  for (;;) {
    struct epoll_event event;
    epoll_wait(epoll, &event, 1, -1);
    pass(tun, udp);
    pass(udp, tun);
  }
}
