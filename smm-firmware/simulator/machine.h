/* SPDX-License-Identifier: GPL-2.0-only */

#pragma once

/* A SIMULATED PC, on which the module's own code runs as a host program. It
 * protects nothing. Its user supplies board_tpm(). */

#include "../module/board.h"

enum timer { TIMER_TSC, TIMER_HPET, TIMER_PM, TIMER_RTC, TIMERS };

extern struct machine {
	/** Time passes only in busy waits, and there at once. */
	bool virtual_time;
	bool cpu_missing, keyboard_missing;
	int64_t shift_ns[TIMERS];
	/** The RTC's register B. */
	uint8_t rtc_mode;
	/** When set, the RTC's 16 registers, which then stand still. */
	const uint8_t *rtc_registers;
	/** Where notes and printed lines are reported; may be NULL. */
	void (*report)(const char *what, const char *text);
} machine;

/** Queue what the owner types after one melody. */
bool machine_type(const uint8_t *scancodes, size_t count);
void machine_forget_typing(void);

/* Between the simulator's own files. */
uint8_t timers_read_rtc(uint8_t index);
