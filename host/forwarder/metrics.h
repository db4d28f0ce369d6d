/* The forwarder's figures in Prometheus's text format. */

#pragma once

#include <stdio.h>
#include <time.h>

#include "attach.h"

void metrics_write(FILE *out, const struct state *state,
                   const uint64_t refusals[REFUSALS], time_t started);
