/* SPDX-License-Identifier: GPL-2.0-only */

#pragma once

/* A line being typed, from scancodes of set 1 on a US keyboard. */

#include <stdbool.h>
#include <stddef.h>

#include "protocol.h"

/** Starts as zeros. */
struct line {
	uint8_t text[DATA_SIZE];
	/** Counts on past the end of the text, so that Backspace stays exact. */
	size_t length;
	bool left_shift, right_shift, caps_lock, caps_lock_down, extended;
	/** Bytes of the Pause key's sequence that are yet to come. */
	int pause;
};

enum line_event { LINE_OPEN, LINE_ENTERED, LINE_CANCELLED };

enum line_event line_feed(struct line *line, uint8_t scancode);
