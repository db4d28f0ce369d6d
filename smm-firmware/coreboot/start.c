/* SPDX-License-Identifier: GPL-2.0-only */

/* The ramstage's part: start the module, last of all before the payload.
 *
 * Any failure halts the machine. An OS that found PCR 2 unfinished could extend
 * it with a key of its own, and one that found the TPM's platform hierarchy
 * open could read the melody. */

#include <acpi/acpi.h>
#include <arch/cpu.h>
#include <arch/io.h>
#include <bootmem.h>
#include <bootstate.h>
#include <cbfs.h>
#include <cf9_reset.h>
#include <console/console.h>
#include <cpu/x86/cr.h>
#include <cpu/x86/smm.h>
#include <device/mmio.h>
#include <security/tpm/tspi.h>
#include <string.h>
#include <timer.h>

#include "../module/protocol.h"
#include "chipset.h"

#define CPUID_1_AES (1u << 25)
#define CPUID_1_RDRAND (1u << 30)

#define START_MS 60000

_Static_assert(CONFIG_PCR_SRTM == MEASUREMENT_PCR, "the key follows the code");
_Static_assert(!CONFIG(VGA_ROM_RUN), "a card's unmeasured code would run before the module");

static struct mailbox *const mailbox = (struct mailbox *)MAILBOX_ADDRESS;

void bootmem_platform_add_ranges(void)
{
	bootmem_add_range(MAILBOX_ADDRESS, sizeof(*mailbox), BM_MEM_RESERVED);
}

/** Looks for itself, because coreboot may have been misled about where SMRAM
 * is: QEMU keeps the size of memory in CMOS, which the OS can write. */
static bool smram_is_hidden(void)
{
	uintptr_t base;
	size_t size;

	if (smm_subregion(SMM_SUBREGION_HANDLER, &base, &size))
		return false;
	/* With paging off, QEMU keeps SMM's view of pages after RSM. This flushes its TLB. */
	write_cr4(read_cr4() ^ CR4_PGE);
	write_cr4(read_cr4() ^ CR4_PGE);
	for (size_t offset = 0; offset < size; offset += 4096) {
		uint32_t before = read32p(base + offset);

		write32p(base + offset, ~before);
		if (read32p(base + offset) != before)
			return false;
	}
	return true;
}

static void copy_event_log(void)
{
	enum vb2_hash_algorithm algorithm;
	const uint8_t *digest;
	const char *name;
	int pcr;

	for (int i = 0; !tpm_log_get(i, &pcr, &digest, &algorithm, &name); i++) {
		if (pcr != MEASUREMENT_PCR)
			continue;
		if (mailbox->event_count == MAILBOX_EVENTS)
			die("Tunic: the event log does not fit in the mailbox.\n");

		struct event *event = &mailbox->events[mailbox->event_count++];
		memcpy(event->digest, digest, DIGEST_SIZE);
		strncpy(event->name, name, sizeof(event->name) - 1);
	}
}

static void start_module(void *unused)
{
	const uint32_t needed = CPUID_1_AES | CPUID_1_RDRAND;
	/* Mapping the file measures it, so that no policy accepts such a ROM. */
	bool forget_owner = cbfs_map("tunic/forget-owner", NULL) != NULL;

	if ((cpuid_ecx(1) & needed) != needed)
		die("Tunic: this CPU lacks AES-NI or RDRAND.\n");
	if (!chipset_lock() || !smram_is_hidden())
		die("Tunic: SMRAM or the SMI controls are not locked.\n");

	memset(mailbox, 0, sizeof(*mailbox));
	copy_event_log();
	__atomic_store_n(&mailbox->state, forget_owner ? STATE_START_UNOWNED : STATE_START,
			 __ATOMIC_RELEASE);
	outb(MAILBOX_COMMAND, MAILBOX_PORT);
	wait_ms(START_MS, __atomic_load_n(&mailbox->state, __ATOMIC_ACQUIRE) == STATE_DONE);
	if (memcmp(mailbox->magic, MAILBOX_MAGIC, sizeof(mailbox->magic)))
		die("Tunic: the module did not start. It needs an HPET, and a TPM 2.0 with "
		    "the FIFO interface that was reset with the CPU.\n");
	printk(BIOS_NOTICE, "Tunic: the module's key is measured.\n");
}

BOOT_STATE_INIT_ENTRY(BS_PAYLOAD_BOOT, BS_ON_ENTRY, start_module, NULL);

/** Waking skips start_module(), and would leave the OS to start it. */
static void refuse_to_wake(void *unused)
{
	if (acpi_is_wakeup_s3())
		full_reset();
}

BOOT_STATE_INIT_ENTRY(BS_PRE_DEVICE, BS_ON_ENTRY, refuse_to_wake, NULL);
