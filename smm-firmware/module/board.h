/* SPDX-License-Identifier: GPL-2.0-only */

#pragma once

/* All that the module asks of the machine. coreboot/ supplies it in SMM, and
 * simulator/ on the host. Only one CPU calls these at a time. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/** The ISA ports of the RTC, the keyboard, the speaker and the UART. */
uint8_t board_inb(uint16_t port);
void board_outb(uint16_t port, uint8_t value);

/** The base port of the 16550 UART to print on. */
uint16_t board_serial_port(void);

/** The time-stamp counter, less whatever the OS is known to have added. */
uint64_t board_tsc(void);

/** Start the HPET. Return its period in femtoseconds. */
uint32_t board_start_hpet(void);
uint64_t board_hpet(void);

/** The ACPI PM timer, of which the low 24 bits count. */
uint32_t board_pm_timer(void);

/** Called at each turn of a busy wait. */
void board_pause(void);

bool board_random(uint8_t *out, size_t size);

/** Bring every other CPU into SMM until this call to the module returns. */
bool board_hold_cpus(void);

/** With the CPUs held: whether the OS has laid no device over the ISA ports. */
bool board_ports_are_ours(void);

/** Send the TPM a command. Return the size of its response, or 0. */
size_t board_tpm(const uint8_t *command, size_t size, uint8_t *response, size_t capacity);
