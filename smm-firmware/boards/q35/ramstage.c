/* SPDX-License-Identifier: GPL-2.0-only */

#define __SIMPLE_DEVICE__

#include <bootstate.h>
#include <cbmem.h>
#include <device/pci_ops.h>
#include <mainboard/emulation/qemu-q35/q35.h>
#include <string.h>

#include "../../coreboot/chipset.h"

#define LPC_BRIDGE PCI_DEV(0, 0x1f, 0)
#define GEN_PMCON_1 0xa0
#define SMI_LOCK (1 << 4)

bool chipset_lock(void)
{
	/* coreboot locks SMRAM on this board, but not the SMI's enable bit. */
	pci_or_config16(LPC_BRIDGE, GEN_PMCON_1, SMI_LOCK);
	return pci_read_config16(LPC_BRIDGE, GEN_PMCON_1) & SMI_LOCK &&
	       pci_read_config8(HOST_BRIDGE, SMRAMC) & D_LCK;
}

/** coreboot extends QEMU's ACPI tables as if memory were zero. After a reboot it holds the last
 * boot's tables, or whatever the OS left there. */
static void clear_acpi_tables(void *unused)
{
	const size_t size = CONFIG_MAX_ACPI_TABLE_SIZE_KB * KiB;
	void *tables = cbmem_add(CBMEM_ID_ACPI, size);

	if (tables)
		memset(tables, 0, size);
}

BOOT_STATE_INIT_ENTRY(BS_WRITE_TABLES, BS_ON_ENTRY, clear_acpi_tables, NULL);
