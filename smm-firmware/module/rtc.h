/* SPDX-License-Identifier: GPL-2.0-only */

#pragma once

#include <stdint.h>

/** The RTC as Unix seconds, taken as UTC in 2000 to 2099. 0 if it is halted or
 * holds no date. */
uint64_t rtc_read(void);
