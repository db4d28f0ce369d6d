/* SPDX-License-Identifier: GPL-2.0-only */

#include <device/mmio.h>
#include <device/pci_ops.h>
#include <intelblocks/pmclib.h>
#include <intelblocks/systemagent.h>
#include <soc/pm.h>

#include "../../coreboot/chipset.h"

#define TSEG_LOCK 1

bool chipset_lock(void)
{
	uint8_t *control = pmc_mmio_regs() + GEN_PMCON2;

	setbits32(control, SMI_LOCK);
	return read32(control) & SMI_LOCK &&
	       pci_s_read_config32(PCI_DEV(0, 0, 0), TSEG) & TSEG_LOCK;
}
