/* SPDX-License-Identifier: GPL-2.0-only */

#pragma once

/* What differs between boards. Each folder in boards/ supplies these. */

#include <stdbool.h>
#include <stdint.h>

extern const uint16_t chipset_pm_timer_port, chipset_serial_port;

/** In SMM: whether the chipset's own ports, which no BAR shows, are where they were. */
bool chipset_is_unmoved(void);

/** In the ramstage: lock the SMI controls, and return whether they and SMRAM
 * are locked. */
bool chipset_lock(void);
