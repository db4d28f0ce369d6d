/* SPDX-License-Identifier: GPL-2.0-only */

#pragma once

#include <stddef.h>

#include "protocol.h"

/** Send the text, on lines of its own. Every CPU must be held. It makes no sound: the host can
 * cause a print, and the melody must mean "type now" and nothing else. */
enum status serial_print(const uint8_t *text, size_t length);
