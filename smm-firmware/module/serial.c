/* SPDX-License-Identifier: GPL-2.0-only */

/* Output on a 16550 UART. The OS can reach it between our calls, so each one
 * sets it up anew and drops what the OS has queued. */

#include "serial.h"

#include "board.h"
#include "clock.h"

enum {
	DATA,
	INTERRUPTS,
	FIFO_CONTROL,
	LINE_CONTROL,
	MODEM_CONTROL,
	LINE_STATUS,
	SCRATCH = 7,
	DIVISOR_LOW = DATA,
	DIVISOR_HIGH = INTERRUPTS,
};

#define FIFO_ENABLE_AND_CLEAR 0x07
#define LINE_8N1 0x03
#define LINE_DIVISOR 0x80
/* Loopback, which would hand the text to the OS, is off. */
#define MODEM_DTR_RTS 0x03
#define TRANSMITTER_EMPTY 0x40
#define DIVISOR_115200 1

#define BYTE_MS 2000

static void set(int reg, uint8_t value)
{
	board_outb((uint16_t)(board_serial_port() + reg), value);
}

static uint8_t get(int reg)
{
	return board_inb((uint16_t)(board_serial_port() + reg));
}

static bool set_up(void)
{
	set(SCRATCH, 0x54);
	if (get(SCRATCH) != 0x54)
		return false;
	set(LINE_CONTROL, LINE_DIVISOR);
	set(DIVISOR_LOW, DIVISOR_115200);
	set(DIVISOR_HIGH, 0);
	set(LINE_CONTROL, LINE_8N1);
	set(INTERRUPTS, 0);
	set(MODEM_CONTROL, MODEM_DTR_RTS);
	set(FIFO_CONTROL, FIFO_ENABLE_AND_CLEAR);
	return true;
}

/** Returns once the byte has left. */
static bool send(uint8_t byte)
{
	uint64_t deadline = clock_deadline(BYTE_MS);

	set(DATA, byte);
	while (!(get(LINE_STATUS) & TRANSMITTER_EMPTY)) {
		if (!clock_wait(deadline))
			return false;
	}
	return true;
}

static bool send_character(uint8_t character)
{
	return (character != '\n' || send('\r')) && send(character);
}

enum status serial_print(const uint8_t *text, size_t length)
{
	if (!set_up())
		return STATUS_DEVICE;

	bool sent = send_character('\n');
	for (size_t i = 0; sent && i < length; i++)
		sent = send_character(text[i]);
	if (sent && length && text[length - 1] != '\n')
		sent = send_character('\n');
	return sent ? STATUS_DONE : STATUS_DEVICE;
}
