/* Judges a node's request to attach. README.md has the protocol. */

#pragma once

#include "forwarder.h"

enum refusal {
  REFUSED_REQUEST,
  REFUSED_VERSION,
  REFUSED_FORBIDDEN,
  REFUSED_ROUTE,
  REFUSED_MEMORY,
  REFUSED_PORT_TAKEN,
  REFUSED_FULL,
  REFUSALS,
};

/* Their names in answers and metrics. */
extern const char *const REFUSAL_NAMES[REFUSALS];

struct verdict {
  /* The node's port, or 0 if it is refused. */
  uint16_t port;
  enum refusal refusal;
  const char *advice;
};

/* Adds the node that `line` and the descriptor `memory` describe, if `user` may
 * have it. It cuts `line` up, and leaves `memory` open. */
struct verdict attach(struct forwarder *forwarder,
                      const struct options *options, char *line, int memory,
                      uid_t user);
