/* SPDX-License-Identifier: GPL-2.0-only */

#pragma once

#include "protocol.h"
#include "speaker.h"

/** Play the melody and read a line. Every CPU must be held. text and length are
 * written only on success. */
enum status keyboard_read_line(const struct melody *melody, unsigned seconds,
			       uint8_t text[DATA_SIZE], uint8_t *length);
