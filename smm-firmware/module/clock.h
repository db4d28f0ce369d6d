/* SPDX-License-Identifier: GPL-2.0-only */

#pragma once

#include <stdbool.h>

#include "protocol.h"

/** Measure the TSC's rate, and start counting from 0. */
bool clock_start(void);

struct reading clock_read(void);

/* For busy waits inside one SMI, during which nobody can set this CPU's TSC. */
uint64_t clock_deadline(uint32_t milliseconds);
/** Pause briefly and return true, unless the deadline has passed. */
bool clock_wait(uint64_t deadline);
void clock_sleep(uint32_t milliseconds);
