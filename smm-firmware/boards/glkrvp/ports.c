/* SPDX-License-Identifier: GPL-2.0-only */

#include <arch/io.h>
#include <soc/iomap.h>

#include "../../coreboot/chipset.h"

const uint16_t chipset_pm_timer_port = ACPI_BASE_ADDRESS + R_ACPI_PM1_TMR;
/* On a Super I/O chip; the SoC's own UARTs are not at ports. */
const uint16_t chipset_serial_port = 0x2f8;

/* The PM timer has 24 bits, and a port with nothing behind it reads as all ones. */
bool chipset_is_unmoved(void)
{
	return (inl(chipset_pm_timer_port) >> 24) == 0;
}
