/* SPDX-License-Identifier: GPL-2.0-only */

/* The SIMULATED machine's keyboard, speaker and UART, and its owner, who types
 * after a melody. */

#include <stdio.h>
#include <string.h>

#include "machine.h"

#define UART 0x2f8

struct machine machine = {.rtc_mode = 2};

static struct bytes {
	uint8_t data[1024];
	size_t count;
} typing[8], output, printed;
static size_t lines_to_type;

static uint8_t rtc_index, controller_command, config = 0x47, uart[8];
static uint16_t divisor;
static bool owner_may_type;

static void append(struct bytes *bytes, uint8_t byte)
{
	if (bytes->count < sizeof(bytes->data) - 1)
		bytes->data[bytes->count++] = byte;
}

static void report(const char *what, const char *text)
{
	if (machine.report)
		machine.report(what, text);
}

bool machine_type(const uint8_t *scancodes, size_t count)
{
	if (lines_to_type == 8 || count > sizeof(typing->data))
		return false;
	memcpy(typing[lines_to_type].data, scancodes, count);
	typing[lines_to_type++].count = count;
	return true;
}

void machine_forget_typing(void)
{
	lines_to_type = 0;
}

static void write_keyboard(uint8_t byte)
{
	if (machine.keyboard_missing)
		return;
	if (byte == 0xf5)
		output.count = 0;
	append(&output, 0xfa);
	if (byte == 0xf4 && owner_may_type && lines_to_type) {
		for (size_t i = 0; i < typing->count; i++)
			append(&output, typing->data[i]);
		memmove(typing, typing + 1, --lines_to_type * sizeof(*typing));
	}
}

static void start_note(void)
{
	char text[16];
	unsigned hz = (1193182u + divisor / 2) / divisor;

	owner_may_type = hz <= 4050;
	snprintf(text, sizeof(text), "%u", hz);
	report("note", text);
}

static void transmit(uint8_t byte)
{
	if (byte == '\n') {
		printed.data[printed.count] = 0;
		if (printed.count)
			report("serial", (const char *)printed.data);
		printed.count = 0;
	} else if (byte != '\r') {
		append(&printed, byte);
	}
}

void board_outb(uint16_t port, uint8_t value)
{
	if (port == 0x42) {
		divisor = (uint16_t)(divisor >> 8 | value << 8);
	} else if (port == 0x61 && value & 2) {
		start_note();
	} else if (port == 0x64) {
		controller_command = value;
		if (value == 0x20)
			append(&output, config);
	} else if (port == 0x60) {
		if (controller_command == 0x60)
			config = value;
		else
			write_keyboard(value);
		controller_command = 0;
	} else if (port == 0x70) {
		rtc_index = value;
	} else if (port == UART && !(uart[3] & 0x80)) {
		transmit(value);
	} else if (port >= UART && port < UART + 8) {
		uart[port - UART] = value;
	}
}

uint8_t board_inb(uint16_t port)
{
	uint8_t first = output.data[0];

	switch (port) {
	case 0x60:
		if (output.count)
			memmove(output.data, output.data + 1, --output.count);
		return first;
	case 0x64:
		return output.count > 0;
	case 0x71:
		return timers_read_rtc(rtc_index);
	case UART + 5:
		return 0x60;
	case UART + 7:
		return uart[7];
	default:
		return 0;
	}
}

uint16_t board_serial_port(void)
{
	return UART;
}

bool board_ports_are_ours(void)
{
	return true;
}

bool board_hold_cpus(void)
{
	return !machine.cpu_missing;
}
