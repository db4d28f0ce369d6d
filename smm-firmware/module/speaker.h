/* SPDX-License-Identifier: GPL-2.0-only */

#pragma once

#include <stdbool.h>
#include <stdint.h>

#define FEWEST_NOTES 4
#define MOST_NOTES 16

struct melody {
	uint16_t length;
	uint16_t hz[MOST_NOTES];
};

bool melody_is_valid(const struct melody *melody);

/* Every CPU must be held from the first of these to the end of the second,
 * because the timer keeps the last note where the OS could read it. */
void speaker_play(const struct melody *melody);
/** Tell the owner that the OS is about to run again. */
void speaker_play_end(void);
