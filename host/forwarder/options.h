/* The command line. */

#pragma once

#include <stddef.h>
#include <sys/types.h>

#include "address.h"

enum { MAX_NODES = 64 };

struct reservation {
  uint16_t port;
  uid_t user;
};

struct options {
  struct subnet subnet;
  const char *socket;
  uint32_t max_pause_us;
  struct reservation reservations[MAX_NODES];
  size_t reservation_count;
  /* The program's name, then what follows "--". */
  char **eal;
  int eal_count;
};

/* Exits after --help, and if the options are wrong. */
void options_parse(struct options *options, int count, char **arguments);

/* Whether `user` may attach a node to `port`. */
bool options_allow(const struct options *options, uint16_t port, uid_t user);
