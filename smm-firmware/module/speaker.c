/* SPDX-License-Identifier: GPL-2.0-only */

/* The PC speaker, on channel 2 of the 8254 timer. */

#include "speaker.h"

#include "board.h"
#include "clock.h"

#define PIT_HZ 1193182
#define PIT_CHANNEL_2 0x42
#define PIT_MODE 0x43
#define CHANNEL_2_SQUARE_WAVE 0xb6

#define CONTROL_PORT 0x61
#define CONTROL_SOUND 0x03
#define CONTROL_NMI_MASKS 0x0c

#define LOWEST_HZ 100
#define HIGHEST_HZ 4000
/* The closing warble is above every melody, where a buzzer is loud. */
#define END_LOW_HZ 4100
#define END_HIGH_HZ 4773

/* Every note is as long as the next, since the OS can time an SMI. */
#define NOTE_MS 170
#define REST_MS 30
#define END_MS 60

static void sound(uint16_t hz, uint32_t milliseconds)
{
	uint16_t divisor = (uint16_t)((PIT_HZ + hz / 2) / hz);
	uint8_t quiet = board_inb(CONTROL_PORT) & CONTROL_NMI_MASKS;

	board_outb(PIT_MODE, CHANNEL_2_SQUARE_WAVE);
	board_outb(PIT_CHANNEL_2, (uint8_t)divisor);
	board_outb(PIT_CHANNEL_2, (uint8_t)(divisor >> 8));
	board_outb(CONTROL_PORT, quiet | CONTROL_SOUND);
	clock_sleep(milliseconds);
	board_outb(CONTROL_PORT, quiet);
}

bool melody_is_valid(const struct melody *melody)
{
	if (melody->length < FEWEST_NOTES || melody->length > MOST_NOTES)
		return false;
	for (int i = 0; i < melody->length; i++) {
		if (melody->hz[i] < LOWEST_HZ || melody->hz[i] > HIGHEST_HZ)
			return false;
	}
	return true;
}

void speaker_play(const struct melody *melody)
{
	for (int i = 0; i < melody->length; i++) {
		clock_sleep(REST_MS);
		sound(melody->hz[i], NOTE_MS);
	}
}

void speaker_play_end(void)
{
	for (int i = 0; i < 8; i++)
		sound(i % 2 ? END_HIGH_HZ : END_LOW_HZ, END_MS);
}
