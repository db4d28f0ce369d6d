/* The Unix socket on which nodes attach and metrics are read. */

#pragma once

#include "forwarder.h"

/* Serves `listener` on a thread of its own, for as long as the process lasts.
 * Exits if it cannot. */
void control_start(int listener, struct forwarder *forwarder,
                   const struct options *options);
