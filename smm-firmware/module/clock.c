/* SPDX-License-Identifier: GPL-2.0-only */

/* Elapsed time, and the timers that vouch for it.
 *
 * The OS can set or halt the HPET and the RTC, and move the PM timer's port.
 * It can write the TSC too, but a CPU with SGX records that in IA32_TSC_ADJUST,
 * which the board takes off. So time follows the TSC, and the others are its
 * witnesses. Each is compared with a base that moves only once a second, so
 * that many small nudges add up and show. */

#include "clock.h"

#include "board.h"
#include "rtc.h"

#define MILLISECOND 1000000ull
#define SECOND (1000 * MILLISECOND)
#define FEMTOSECONDS 1000000000000000ull

#define PM_HZ 3579545
#define PM_MASK 0xffffff
#define PM_WRAP ((PM_MASK + 1ull) * SECOND / PM_HZ)

/* The HPET specification's slowest tick, and a bound on the fastest. */
#define LONGEST_PERIOD 100000000
#define SHORTEST_PERIOD 1000000
/* These keep to_ns() from overflowing or dividing by zero. */
#define FASTEST_TSC 16000000000ull
#define SLOWEST_TSC 1000000ull

struct sample {
	uint64_t tsc, hpet;
	uint32_t pm;
	/** The TSC ticks that it took to read the other two. */
	uint64_t blur;
};

static uint64_t tsc_hz, hpet_hz;
static struct reading now;
static struct sample base;
static uint64_t base_ns;
static uint64_t rtc_base, rtc_base_ns, rtc_checked_ns;

static uint64_t to_ns(uint64_t ticks, uint64_t hz)
{
	/* In 32-bit code each division is a call, and most intervals need only one. */
	if (ticks <= UINT64_MAX / SECOND)
		return ticks * SECOND / hz;
	return ticks / hz * SECOND + ticks % hz * SECOND / hz;
}

static uint64_t distance(uint64_t a, uint64_t b)
{
	return a > b ? a - b : b - a;
}

/** The sharpest of some attempts, or the first within the given blur. */
static struct sample take_sample(uint64_t good_enough)
{
	struct sample best = {0};

	for (int i = 0; i < 8; i++) {
		struct sample sample = {.tsc = board_tsc()};
		sample.hpet = board_hpet();
		sample.pm = board_pm_timer();
		sample.blur = board_tsc() - sample.tsc;
		if (i == 0 || sample.blur < best.blur)
			best = sample;
		if (best.blur <= good_enough)
			break;
	}
	return best;
}

/** How far a counter may be off after an interval. */
static uint64_t tolerance(uint64_t interval, uint64_t blur)
{
	return MILLISECOND + interval / 1000 + blur;
}

/** The PM timer wraps every 4.7 s, so it says little about long intervals. */
static bool pm_can_judge(uint64_t interval)
{
	return interval < PM_WRAP || tolerance(interval, 0) < PM_WRAP / 8;
}

static bool pm_confirms(uint64_t pm, uint64_t interval, uint64_t blur)
{
	uint64_t off = distance(pm, interval < PM_WRAP ? interval : interval % PM_WRAP);

	if (off > PM_WRAP / 2)
		off = PM_WRAP - off;
	return pm_can_judge(interval) && off <= tolerance(interval, blur);
}

/** rtc is in Unix seconds, or 0. */
static bool rtc_confirms(uint64_t rtc, uint64_t elapsed)
{
	uint64_t seconds = (elapsed - rtc_base_ns) / SECOND;

	return rtc && distance(rtc, rtc_base + seconds) <= 2 + seconds / 1000;
}

/** The RTC is slow to read, and has nothing new to say within a second. */
static void check_rtc(void)
{
	if (now.elapsed_ns - rtc_checked_ns < SECOND)
		return;
	rtc_checked_ns = now.elapsed_ns;

	uint64_t rtc = rtc_read();
	/* An emulator may have stopped this CPU since the sample. */
	uint64_t elapsed = base_ns + to_ns(board_tsc() - base.tsc, tsc_hz);
	bool confirmed = rtc_confirms(rtc, elapsed);
	now.rtc_faults += !confirmed;
	/* The tolerance grows with the age of the base. */
	if (!confirmed || now.elapsed_ns - rtc_base_ns > 1000 * SECOND) {
		rtc_base = rtc;
		rtc_base_ns = now.elapsed_ns;
	}
}

/** Find the time from the base to the sample, and count whatever disagrees.
 * Return whether all agreed. */
static bool judge(const struct sample *sample, uint64_t *interval)
{
	uint64_t tsc = to_ns(sample->tsc - base.tsc, tsc_hz);
	uint64_t hpet = to_ns(sample->hpet - base.hpet, hpet_hz);
	uint64_t pm = to_ns((sample->pm - base.pm) & PM_MASK, PM_HZ);
	uint64_t blur = to_ns(sample->blur + base.blur, tsc_hz);
	uint64_t gap = distance(tsc, hpet);
	bool forwards = sample->tsc >= base.tsc;
	bool pm_with_tsc = pm_confirms(pm, tsc, blur);

	*interval = tsc;
	if (forwards && gap <= tolerance(tsc, blur)) {
		if (pm_with_tsc || !pm_can_judge(tsc))
			return true;
		/* Of the three, the OS finds this one hardest to set. */
		now.pm_faults++;
		now.breaks++;
		return false;
	}

	bool pm_with_hpet = sample->hpet >= base.hpet && pm_confirms(pm, hpet, blur);
	/* When the two differ by whole wraps, the PM timer sides with both. */
	bool tied = pm_with_hpet && gap > PM_WRAP / 2;
	if (forwards && !tied &&
	    (pm_can_judge(tsc) ? pm_with_tsc : rtc_confirms(rtc_read(), base_ns + tsc))) {
		now.hpet_faults++;
	} else {
		now.breaks++;
		*interval = pm_with_hpet && !pm_with_tsc ? hpet : 0;
	}
	return false;
}

struct reading clock_read(void)
{
	struct sample sample = take_sample(tsc_hz / 10000);
	uint32_t breaks = now.breaks;
	uint64_t interval;
	bool agreed = judge(&sample, &interval);

	if (base_ns + interval > now.elapsed_ns)
		now.elapsed_ns = base_ns + interval;
	if (now.breaks != breaks) {
		/* Time went uncounted, which is no fault of the RTC's. */
		rtc_base = rtc_read();
		rtc_base_ns = now.elapsed_ns;
	}
	if (!agreed || interval >= SECOND) {
		base = sample;
		base_ns = now.elapsed_ns;
	}
	check_rtc();
	return now;
}

bool clock_start(void)
{
	uint32_t period = board_start_hpet();

	if (period < SHORTEST_PERIOD || period > LONGEST_PERIOD)
		return false;
	hpet_hz = FEMTOSECONDS / period;

	struct sample first = take_sample(0);
	while (board_hpet() - first.hpet < hpet_hz / 4) {
		if (board_tsc() - first.tsc > 4 * FASTEST_TSC)
			return false;
		board_pause();
	}
	base = take_sample(0);
	uint64_t microseconds = to_ns(base.hpet - first.hpet, hpet_hz) / 1000;
	tsc_hz = (base.tsc - first.tsc) * 1000000 / microseconds;
	if (tsc_hz < SLOWEST_TSC || tsc_hz > FASTEST_TSC)
		return false;

	rtc_base = rtc_read();
	now = (struct reading){.rtc_at_start = rtc_base};
	base_ns = rtc_base_ns = rtc_checked_ns = 0;
	return true;
}

uint64_t clock_deadline(uint32_t milliseconds)
{
	return board_tsc() + tsc_hz / 1000 * milliseconds;
}

bool clock_wait(uint64_t deadline)
{
	/* A difference, so that a TSC about to wrap cuts no wait short. */
	if ((int64_t)(deadline - board_tsc()) <= 0)
		return false;
	board_pause();
	return true;
}

void clock_sleep(uint32_t milliseconds)
{
	uint64_t deadline = clock_deadline(milliseconds);

	while (clock_wait(deadline))
		continue;
}
