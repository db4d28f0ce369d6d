/* SPDX-License-Identifier: GPL-2.0-only */

/* The PS/2 keyboard, behind an 8042 controller.
 *
 * Beforehand the OS can queue bytes, leave a command unfinished, disable the
 * keyboard or change its scancodes, so that we would stop early or miss what
 * the owner types. So both are put in a known state, and the melody plays only
 * once they have answered. Afterwards the OS can read the last byte again, and
 * whatever is still queued. So the keyboard is silenced during the closing
 * warble, and the last byte that it sends is an acknowledgement. */

#include "keyboard.h"

#include "board.h"
#include "clock.h"
#include "line.h"
#include "wipe.h"

#define DATA_PORT 0x60
#define COMMAND_PORT 0x64

#define HAS_OUTPUT 0x01
#define INPUT_BUSY 0x02
#define FROM_MOUSE 0x20

#define READ_CONFIG 0x20
#define WRITE_CONFIG 0x60
#define DISABLE_MOUSE 0xa7
#define DISABLE_KEYBOARD 0xad
#define ENABLE_MOUSE 0xa8
#define ENABLE_KEYBOARD 0xae

#define CONFIG_SYSTEM 0x04
#define CONFIG_NO_KEYBOARD 0x10
#define CONFIG_NO_MOUSE 0x20
#define CONFIG_TRANSLATE 0x40

#define SELECT_SCANCODES 0xf0
#define START_SCANNING 0xf4
#define STOP_SCANNING 0xf5
#define ACKNOWLEDGE 0xfa

#define ANSWER_MS 500
#define QUIET_MS 20
/* Ending in mid-word would hand the OS the rest, so the time-out waits for a
 * pause in the typing, up to a limit. */
#define TYPING_PAUSE_MS 3000
#define OVERTIME_MS 30000

static bool send(uint16_t port, uint8_t byte)
{
	uint64_t deadline = clock_deadline(ANSWER_MS);

	while (board_inb(COMMAND_PORT) & INPUT_BUSY) {
		if (!clock_wait(deadline))
			return false;
	}
	board_outb(port, byte);
	return true;
}

/** The next byte that is not the mouse's, or -1. */
static int receive(uint64_t deadline)
{
	do {
		uint8_t status = board_inb(COMMAND_PORT);
		if (status & HAS_OUTPUT) {
			uint8_t byte = board_inb(DATA_PORT);
			if (!(status & FROM_MOUSE))
				return byte;
		}
	} while (clock_wait(deadline));
	return -1;
}

static bool drain(void)
{
	for (int i = 0; i < 1024; i++) {
		if (receive(clock_deadline(QUIET_MS)) < 0)
			return true;
	}
	return false;
}

static bool write_config(uint8_t config)
{
	return send(COMMAND_PORT, WRITE_CONFIG) && send(DATA_PORT, config);
}

/** Send the keyboard a byte, and drop all up to its acknowledgement. */
static bool tell_keyboard(uint8_t byte)
{
	if (!send(DATA_PORT, byte))
		return false;

	uint64_t deadline = clock_deadline(ANSWER_MS);
	while (receive(deadline) != ACKNOWLEDGE) {
		if (!clock_wait(deadline))
			return false;
	}
	return true;
}

/** The OS's configuration, or -1. Both devices are left disabled. */
static int take_controller(void)
{
	if (!send(COMMAND_PORT, DISABLE_KEYBOARD) || !send(COMMAND_PORT, DISABLE_MOUSE) ||
	    !drain() || !send(COMMAND_PORT, READ_CONFIG))
		return -1;
	return receive(clock_deadline(ANSWER_MS));
}

/** The first byte may be taken as the rest of a command that the OS began. */
static bool take_keyboard(void)
{
	return write_config(CONFIG_SYSTEM | CONFIG_NO_MOUSE | CONFIG_TRANSLATE) &&
	       send(DATA_PORT, STOP_SCANNING) && drain() && tell_keyboard(STOP_SCANNING) &&
	       tell_keyboard(SELECT_SCANCODES) && tell_keyboard(2) && drain();
}

static enum status collect(struct line *line, unsigned seconds)
{
	uint64_t time_out = clock_deadline(1000 * seconds);
	uint64_t limit = clock_deadline(1000 * seconds + OVERTIME_MS);
	uint64_t typing_until = clock_deadline(0);

	while (clock_wait(limit)) {
		int scancode = receive(time_out);
		if (scancode < 0 && (scancode = receive(typing_until)) < 0)
			break;
		typing_until = clock_deadline(TYPING_PAUSE_MS);

		enum line_event event = line_feed(line, (uint8_t)scancode);
		if (event == LINE_CANCELLED)
			return STATUS_CANCELLED;
		if (event == LINE_ENTERED)
			return line->length > DATA_SIZE ? STATUS_TOO_LONG : STATUS_DONE;
	}
	return STATUS_TIMED_OUT;
}

enum status keyboard_read_line(const struct melody *melody, unsigned seconds,
			       uint8_t text[DATA_SIZE], uint8_t *length)
{
	struct line line = {0};
	enum status status = STATUS_DEVICE;
	int config = take_controller();

	if (config < 0) {
		send(COMMAND_PORT, ENABLE_KEYBOARD);
		send(COMMAND_PORT, ENABLE_MOUSE);
		return status;
	}
	if (take_keyboard()) {
		speaker_play(melody);
		if (drain() && tell_keyboard(START_SCANNING))
			status = collect(&line, seconds);
		tell_keyboard(STOP_SCANNING);
		speaker_play_end();
		drain();
	}
	tell_keyboard(START_SCANNING);
	write_config((uint8_t)(config & ~(CONFIG_NO_KEYBOARD | CONFIG_NO_MOUSE)));

	if (status == STATUS_DONE) {
		memcpy(text, line.text, line.length);
		*length = (uint8_t)line.length;
	}
	WIPE(line);
	return status;
}
