/* SPDX-License-Identifier: GPL-2.0-only */

/* The parts of the board interface that are the same on every PC. */

#include <arch/cpu.h>
#include <arch/hpet.h>
#include <arch/io.h>
#include <cpu/x86/msr.h>
#include <cpu/x86/tsc.h>
#include <device/mmio.h>
#include <device/pci_def.h>
#include <device/pci_ops.h>

#include "../module/board.h"
#include "chipset.h"

#define TSC_ADJUST_MSR 0x3b
#define CPUID_7_TSC_ADJUST (1u << 1)

#define HPET_PERIOD (HPET_BASE_ADDRESS + 0x04)
#define HPET_CONFIG (HPET_BASE_ADDRESS + 0x10)
#define HPET_COUNTER (HPET_BASE_ADDRESS + 0xf0)
#define HPET_RUN 1

#define ISA_PORTS 0x400

/** What Intel advises before RDRAND is taken to have failed. */
#define RDRAND_ATTEMPTS 10

uint8_t board_inb(uint16_t port)
{
	return inb(port);
}

void board_outb(uint16_t port, uint8_t value)
{
	outb(value, port);
}

uint16_t board_serial_port(void)
{
	return chipset_serial_port;
}

static bool claims_isa_ports(pci_devfn_t device)
{
	uint16_t command = pci_io_read_config16(device, PCI_COMMAND);
	uint8_t header = pci_io_read_config8(device, PCI_HEADER_TYPE) & 0x7f;

	if (command == 0xffff || !(command & PCI_COMMAND_IO))
		return false;
	for (int i = 0; i < (header == PCI_HEADER_TYPE_NORMAL ? 6 : 2); i++) {
		uint32_t bar = pci_io_read_config32(device, PCI_BASE_ADDRESS_0 + 4 * i);
		if (bar & PCI_BASE_ADDRESS_SPACE_IO && (uint16_t)bar < ISA_PORTS)
			return true;
		/* The upper half of a 64-bit address is no BAR. */
		i += (bar & 7) == PCI_BASE_ADDRESS_MEM_LIMIT_64;
	}
	return header == PCI_HEADER_TYPE_BRIDGE &&
	       !(pci_io_read_config8(device, PCI_IO_BASE) & 0xf0);
}

/* A device on another bus is reached only through a bridge's window on this one. */
bool board_ports_are_ours(void)
{
	uint32_t address = inl(PCI_IO_CONFIG_INDEX);
	bool ours = chipset_is_unmoved();

	for (int i = 0; ours && i < 256; i++)
		ours = !claims_isa_ports(PCI_DEV(0, i / 8, i % 8));
	outl(address, PCI_IO_CONFIG_INDEX);
	return ours;
}

uint64_t board_tsc(void)
{
	static bool known, has_adjust;

	if (!known) {
		has_adjust =
			cpuid_get_max_func() >= 7 && cpuid_ext(7, 0).ebx & CPUID_7_TSC_ADJUST;
		known = true;
	}
	/* A write to either register changes the other by as much. */
	return rdtscll() - (has_adjust ? rdmsr(TSC_ADJUST_MSR).raw : 0);
}

uint32_t board_start_hpet(void)
{
	write32p(HPET_CONFIG, read32p(HPET_CONFIG) | HPET_RUN);
	return read32p(HPET_PERIOD);
}

uint64_t board_hpet(void)
{
	uint32_t high = read32p(HPET_COUNTER + 4), low = read32p(HPET_COUNTER);
	uint32_t high_after = read32p(HPET_COUNTER + 4);

	/* After a carry, the low half was about zero at some time in between. */
	return (uint64_t)high_after << 32 | (high == high_after ? low : 0);
}

uint32_t board_pm_timer(void)
{
	return inl(chipset_pm_timer_port);
}

void board_pause(void)
{
	cpu_relax();
}

bool board_random(uint8_t *out, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		uint32_t word = 0;
		bool ready = false;

		for (int attempt = 0; !ready && attempt < RDRAND_ATTEMPTS; attempt++)
			asm volatile("rdrand %0" : "=r"(word), "=@ccc"(ready));
		if (!ready)
			return false;
		out[i] = (uint8_t)word;
	}
	return true;
}
