"""The SMM module's clock on a SIMULATED board, whose time passes only when a test says so."""

import time

import pytest
from harness import firmware
from harness.firmware import Session, Simulator

pytestmark = pytest.mark.skipif(not firmware.SIMULATOR.exists(), reason="run: make firmware-tests")

HOUR = 3_600_000
DAY = 24 * HOUR
YEAR = 365 * DAY
PM_WRAP = 4687


@pytest.fixture
def after(tmp_path):
    """after(all=1000, hpet=-5) lets a second pass and sets the HPET back 5 ms. It returns the
    milliseconds that the module counted, and what it newly reported."""
    with Simulator(tmp_path, "--virtual-time") as board:
        session = Session(board)
        readings = [session.clock()]

        def step(**shifts):
            for timer, milliseconds in shifts.items():
                board.tell(f"shift {timer} {milliseconds}")
            readings.append(session.clock())
            change = {k: v - getattr(readings[-2], k) for k, v in readings[-1]._asdict().items()}
            assert change.pop("rtc_at_start") == 0
            return round(change.pop("elapsed_ns") / 1e6), {k for k, v in change.items() if v}

        step.board = board
        yield step


def test_the_rtc_at_the_start_is_in_unix_seconds(tmp_path):
    before = time.time()
    with Simulator(tmp_path, "--virtual-time") as board:
        assert before - 1 <= Session(board).clock().rtc_at_start <= time.time()


def test_honest_timers_are_counted_over_any_interval(after):
    for interval in (0, 1, 999, PM_WRAP, 10_000, 500_000, HOUR, YEAR):
        assert after(all=interval) == (interval, set())


@pytest.mark.parametrize("mode", [0, 2, 4, 6], ids=["bcd-12", "bcd-24", "binary-12", "binary-24"])
def test_the_rtc_is_understood_at_every_hour_and_over_leap_years(after, mode):
    after.board.tell(f"rtc-mode {mode}")
    for _ in range(75):
        assert after(all=20 * DAY + HOUR)[1] == set()


def test_a_halted_rtc_is_reported(after):
    after.board.tell("rtc-mode 130")
    assert after(all=1000) == (1000, {"rtc"})


@pytest.mark.parametrize("amount", [-YEAR, -10_000, 10_000, YEAR])
@pytest.mark.parametrize("timer", ["rtc", "hpet"])
def test_a_witness_that_was_set_is_reported_and_not_followed(after, timer, amount):
    assert after(all=2000, **{timer: amount}) == (2000, {timer})
    assert after(all=2000) == (2000, set())


@pytest.mark.parametrize("amount", [-YEAR, -1500, -PM_WRAP, 2 * PM_WRAP, 100, YEAR])
def test_a_tsc_that_was_set_breaks_the_clock_and_is_not_followed(after, amount):
    counted, reported = after(all=6000, tsc=amount)
    assert reported == {"breaks"} and counted in (0, 6000)
    assert after(all=2000) == (2000, set())


def test_two_counters_set_back_together_are_caught_by_the_third(after):
    assert after(all=3000, tsc=-2000, hpet=-2000)[1] == {"pm", "breaks"}


def test_the_pm_timer_alone_breaks_the_clock_and_is_not_followed(after):
    assert after(all=2000, pm=-1000) == (2000, {"pm", "breaks"})
    assert after(all=2000) == (2000, set())


def test_a_tsc_with_no_witness_breaks_the_clock(after):
    assert after(all=500, hpet=-300, pm=-200) == (0, {"breaks"})


def test_small_nudges_add_up(after):
    reports = [after(all=10, hpet=-1) for _ in range(5)]
    assert (10, {"hpet"}) in reports and {counted for counted, _ in reports} == {10}


def test_time_never_goes_back(after):
    after(all=500)
    assert after(all=-400)[0] == 0
    assert after(all=-YEAR) == (0, {"breaks"})


def test_the_rtc_vouches_when_the_hpet_was_reset_long_ago(after):
    assert after(all=HOUR, hpet=-5000) == (HOUR, {"hpet"})
    assert after(all=HOUR, hpet=-5000, rtc=-HOUR) == (0, {"breaks"})
