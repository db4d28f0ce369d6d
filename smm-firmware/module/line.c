/* SPDX-License-Identifier: GPL-2.0-only */

#include "line.h"

#define RELEASED 0x80
#define PREFIX_EXTENDED 0xe0
#define PREFIX_PAUSE 0xe1

#define KEY_ESCAPE 0x01
#define KEY_BACKSPACE 0x0e
#define KEY_ENTER 0x1c
#define KEY_LEFT_SHIFT 0x2a
#define KEY_SLASH 0x35
#define KEY_RIGHT_SHIFT 0x36
#define KEY_CAPS_LOCK 0x3a

/* By scancode, with a tab for a key that types nothing. The keypad always types
 * digits. */
#define KEYPAD "\t\t\t\t\t\t\t\t\t\t\t\t\t789-456+1230."
static const char plain[] = "\t\t1234567890-=\t\tqwertyuiop[]\t\tasdfghjkl;'`"
			    "\t\\zxcvbnm,./\t*\t " KEYPAD;
static const char shifted[] = "\t\t!@#$%^&*()_+\t\tQWERTYUIOP{}\t\tASDFGHJKL:\"~"
			      "\t|ZXCVBNM<>?\t*\t " KEYPAD;

static void append(struct line *line, char character)
{
	if (character == '\t')
		return;
	if (line->length < sizeof(line->text))
		line->text[line->length] = (uint8_t)character;
	line->length++;
}

static char character_of(const struct line *line, uint8_t key)
{
	if (key >= sizeof(plain) - 1)
		return '\t';

	bool is_letter = plain[key] >= 'a' && plain[key] <= 'z';
	bool shift = line->left_shift || line->right_shift;
	return shift != (is_letter && line->caps_lock) ? shifted[key] : plain[key];
}

enum line_event line_feed(struct line *line, uint8_t scancode)
{
	uint8_t key = scancode & (RELEASED - 1);
	bool down = !(scancode & RELEASED), extended = line->extended;

	line->extended = scancode == PREFIX_EXTENDED;
	if (line->pause) {
		line->pause--;
	} else if (scancode == PREFIX_PAUSE) {
		line->pause = 2;
	} else if (scancode == KEY_ENTER) {
		return LINE_ENTERED;
	} else if (extended) {
		/* Arrows and the like, and the false Shifts that come with them. */
		if (scancode == KEY_SLASH)
			append(line, '/');
	} else if (scancode == KEY_ESCAPE) {
		return LINE_CANCELLED;
	} else if (key == KEY_LEFT_SHIFT) {
		line->left_shift = down;
	} else if (key == KEY_RIGHT_SHIFT) {
		line->right_shift = down;
	} else if (key == KEY_CAPS_LOCK) {
		line->caps_lock ^= down && !line->caps_lock_down;
		line->caps_lock_down = down;
	} else if (scancode == KEY_BACKSPACE) {
		line->length -= line->length > 0;
	} else if (down) {
		append(line, character_of(line, key));
	}
	return LINE_OPEN;
}
