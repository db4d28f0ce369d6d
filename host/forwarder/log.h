/* Messages for the operator, on standard error. */

#pragma once

#include <stdio.h>
#include <stdlib.h>

#define say(format, ...)                                                       \
  fprintf(stderr, "tunic-forwarder: " format "\n", ##__VA_ARGS__)

/* Ends a forwarder that cannot start or go on. */
#define die(...) (say(__VA_ARGS__), exit(2))
