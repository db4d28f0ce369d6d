/* SPDX-License-Identifier: GPL-2.0-only */

#include <southbridge/intel/i82801ix/i82801ix.h>

#include "../../coreboot/chipset.h"

const uint16_t chipset_pm_timer_port = DEFAULT_PMBASE + 8;
const uint16_t chipset_serial_port = 0x2f8;
