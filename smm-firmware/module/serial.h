/* SPDX-License-Identifier: GPL-2.0-only */

#ifndef TUNIC_SERIAL_H
#define TUNIC_SERIAL_H

#include <stddef.h>

#include "protocol.h"
#include "speaker.h"

/** Play the melody and send the text, on lines of its own. Every CPU must be
 * held. */
enum status serial_print(const struct melody *melody, const uint8_t *text, size_t length);

#endif
