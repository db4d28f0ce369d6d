/* SPDX-License-Identifier: GPL-2.0-only */

#include <device/pci_ops.h>
#include <southbridge/intel/i82801ix/i82801ix.h>

#include "../../coreboot/chipset.h"

#define PMBASE_REGISTER 0x40

const uint16_t chipset_pm_timer_port = DEFAULT_PMBASE + 8;
const uint16_t chipset_serial_port = 0x2f8;

bool chipset_is_unmoved(void)
{
	return (pci_io_read_config16(PCI_DEV(0, 0x1f, 0), PMBASE_REGISTER) & 0xff80) ==
	       DEFAULT_PMBASE;
}
