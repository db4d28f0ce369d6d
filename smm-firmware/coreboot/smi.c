/* SPDX-License-Identifier: GPL-2.0-only */

/* Where every CPU that enters SMM meets the module. */

#include <cpu/x86/cr.h>
#include <cpu/x86/lapic.h>
#include <cpu/x86/smm.h>

#include "../module/board.h"
#include "../module/clock.h"
#include "../module/module.h"

/** Long, for the sake of an emulator on a busy host. */
#define ARRIVAL_MS 5000

static unsigned cpus;
/** CPUs that want the lock. None of them can leave SMM before it has had it. */
static unsigned waiting;
static bool locked;

/* SMM saves no SSE register, and AES-NI in 32-bit code uses these eight. */
#define EACH_XMM(instruction) ".irp n, 0, 1, 2, 3, 4, 5, 6, 7\n" instruction "\n.endr"

static void serve_with_sse(void)
{
	uint8_t saved[8][16];

	/* RSM puts back the OS's CR4. */
	write_cr4(read_cr4() | CR4_OSFXSR);
	asm volatile(EACH_XMM("movups %%xmm\\n, 16*\\n(%0)") : : "r"(saved) : "memory");
	module_serve((struct mailbox *)MAILBOX_ADDRESS);
	asm volatile(EACH_XMM("movups 16*\\n(%0), %%xmm\\n") : : "r"(saved) : "memory");
}

void smm_cpu_entered(unsigned int num_cpus)
{
	__atomic_add_fetch(&waiting, 1, __ATOMIC_SEQ_CST);
	while (__atomic_test_and_set(&locked, __ATOMIC_SEQ_CST))
		cpu_relax();
	__atomic_sub_fetch(&waiting, 1, __ATOMIC_SEQ_CST);

	cpus = num_cpus;
	serve_with_sse();
	__atomic_clear(&locked, __ATOMIC_SEQ_CST);
}

static bool all_are_waiting(void)
{
	return __atomic_load_n(&waiting, __ATOMIC_SEQ_CST) == cpus - 1;
}

/** Send an SMI to the other CPUs, unless the OS has moved or disabled this
 * one's APIC. */
static bool call_others(void)
{
	const uint32_t smi = LAPIC_DEST_ALLBUT | LAPIC_INT_ASSERT | LAPIC_MT_SMI;
	msr_t base = rdmsr(LAPIC_BASE_MSR);

	if (!(base.lo & LAPIC_BASE_MSR_ENABLE) || base.hi ||
	    (base.lo & LAPIC_BASE_MSR_ADDR_MASK) != LAPIC_DEFAULT_BASE)
		return false;
	if (all_are_waiting())
		return true;
	/* The OS chooses the mode, whatever coreboot was built for. */
	if ((base.lo & LAPIC_BASE_X2APIC_ENABLED) == LAPIC_BASE_X2APIC_ENABLED)
		x2apic_send_ipi(smi, 0);
	else
		xapic_write(LAPIC_ICR, smi);
	return true;
}

bool board_hold_cpus(void)
{
	uint64_t deadline = clock_deadline(ARRIVAL_MS);

	if (!call_others())
		return false;
	while (!all_are_waiting()) {
		if (!clock_wait(deadline))
			return false;
	}
	return true;
}
