/* SPDX-License-Identifier: GPL-2.0-only */

/* The SIMULATED machine's timers. */

#include <sys/random.h>
#include <time.h>

#include "machine.h"

#define SECOND 1000000000ll
#define HPET_PERIOD_NS 10
#define PM_HZ 3579545
/** So that a test can set a counter back without wrapping it. */
#define UPTIME (1000 * 86400 * SECOND)

static uint64_t waited;

static uint64_t nanoseconds(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static uint64_t read_timer(enum timer timer)
{
	uint64_t now = machine.virtual_time ? waited : nanoseconds(CLOCK_MONOTONIC);

	return UPTIME + now + (uint64_t)machine.shift_ns[timer];
}

void board_pause(void)
{
	if (machine.virtual_time)
		waited += SECOND / 100;
	else
		nanosleep(&(struct timespec){.tv_nsec = SECOND / 1000}, NULL);
}

uint64_t board_tsc(void)
{
	return 2 * read_timer(TIMER_TSC);
}

uint32_t board_start_hpet(void)
{
	return HPET_PERIOD_NS * 1000000;
}

uint64_t board_hpet(void)
{
	return read_timer(TIMER_HPET) / HPET_PERIOD_NS;
}

uint32_t board_pm_timer(void)
{
	return (uint32_t)((__uint128_t)read_timer(TIMER_PM) * PM_HZ / SECOND) & 0xffffff;
}

static uint8_t encode(int value)
{
	return (uint8_t)(machine.rtc_mode & 4 ? value : value / 10 * 16 + value % 10);
}

uint8_t timers_read_rtc(uint8_t index)
{
	static uint64_t epoch;
	struct tm date;

	if (machine.rtc_registers)
		return machine.rtc_registers[index % 16];
	if (!epoch)
		epoch = nanoseconds(CLOCK_REALTIME) - read_timer(TIMER_RTC);
	gmtime_r(&(time_t){(time_t)((epoch + read_timer(TIMER_RTC)) / SECOND)}, &date);

	uint8_t hour = encode((date.tm_hour + 11) % 12 + 1);
	const uint8_t registers[16] = {
		[0] = encode(date.tm_sec),
		[2] = encode(date.tm_min),
		[4] = machine.rtc_mode & 2 ? encode(date.tm_hour)
					   : hour | (date.tm_hour >= 12 ? 0x80 : 0),
		[7] = encode(date.tm_mday),
		[8] = encode(date.tm_mon + 1),
		[9] = encode(date.tm_year % 100),
		[11] = machine.rtc_mode,
	};
	return registers[index % 16];
}

bool board_random(uint8_t *out, size_t size)
{
	return getrandom(out, size, 0) == (ssize_t)size;
}
