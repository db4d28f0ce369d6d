/* SPDX-License-Identifier: GPL-2.0-only */

/* The MC146818 real-time clock. The OS chooses its every byte. */

#include "rtc.h"

#include <string.h>

#include "board.h"

#define INDEX_PORT 0x70
#define DATA_PORT 0x71

#define REGISTER_A 0x0a
#define REGISTER_D 0x0d
#define A_UPDATING 0x80
#define B_24_HOURS 0x02
#define B_BINARY 0x04
#define B_HALTED 0x80
#define HOUR_PM 0x80

/** An update takes 2 ms, and reading a register at least a microsecond. */
#define ATTEMPTS 4000
#define DAYS_BEFORE_2000 10957

enum { SECONDS, MINUTES, HOURS, DAY, MONTH, YEAR, MODE, FIELDS };

static uint8_t read_register(uint8_t index)
{
	board_outb(INDEX_PORT, index);
	return board_inb(DATA_PORT);
}

static void read_fields(uint8_t fields[FIELDS])
{
	static const uint8_t registers[FIELDS] = {0, 2, 4, 7, 8, 9, 0x0b};

	for (int i = 0; i < FIELDS; i++)
		fields[i] = read_register(registers[i]);
}

/** Two equal passes rule out an update, and another CPU moving the index. */
static bool read_steady(uint8_t fields[FIELDS])
{
	uint8_t again[FIELDS];

	for (int i = 0; i < ATTEMPTS; i++) {
		if (read_register(REGISTER_A) & A_UPDATING)
			continue;
		read_fields(fields);
		read_fields(again);
		if (memcmp(fields, again, FIELDS) == 0)
			return true;
	}
	return false;
}

static uint64_t to_unix(uint8_t fields[FIELDS])
{
	static const uint16_t days_before[] = {0,   31,	 59,  90,  120, 151,
					       181, 212, 243, 273, 304, 334};
	bool has_pm = !(fields[MODE] & B_24_HOURS);
	bool is_pm = has_pm && fields[HOURS] & HOUR_PM;

	if (is_pm)
		fields[HOURS] -= HOUR_PM;
	for (int i = 0; i < MODE && !(fields[MODE] & B_BINARY); i++)
		fields[i] = (uint8_t)(fields[i] / 16 * 10 + fields[i] % 16);
	if (has_pm)
		fields[HOURS] = fields[HOURS] % 12 + (is_pm ? 12 : 0);

	unsigned year = fields[YEAR], month = fields[MONTH], day = fields[DAY];
	if (year > 99 || month < 1 || month > 12 || day < 1 || day > 31 || fields[HOURS] > 23 ||
	    fields[MINUTES] > 59 || fields[SECONDS] > 59)
		return 0;

	unsigned leap_days = (year + (month > 2 ? 4 : 3)) / 4;
	uint64_t days =
		DAYS_BEFORE_2000 + year * 365 + leap_days + days_before[month - 1] + day - 1;
	return ((days * 24 + fields[HOURS]) * 60 + fields[MINUTES]) * 60 + fields[SECONDS];
}

uint64_t rtc_read(void)
{
	uint8_t fields[FIELDS];
	bool steady = read_steady(fields);

	/* The index cannot be read back. If the OS was about to write a register,
	 * let that go to one that is read-only. */
	board_outb(INDEX_PORT, REGISTER_D);
	return steady && !(fields[MODE] & B_HALTED) ? to_unix(fields) : 0;
}
