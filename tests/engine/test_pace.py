import pytest

from pcmk_restart.engine.pace import ALERT, THRIFTY, Pacer


class Meter:
    def __init__(self, pace):
        self.time = self.used = 0.0
        self.pacer = Pacer(self, pace)

    def monotonic(self):
        return self.time

    def cpu(self):
        return self.used

    def wait(self, cost, seconds, *, unhurried=False):
        """The pauses of a wait in which each look costs this much CPU time."""
        pauses, end = [], self.time + seconds
        while self.time < end:
            self.time, self.used = self.time + cost, self.used + cost
            pauses.append(self.pacer.pause(unhurried=unhurried))
            self.time += pauses[-1]
        return pauses


@pytest.mark.parametrize(
    ("pace", "unhurried", "share"), [(ALERT, False, 0.07), (THRIFTY, False, 0.025), (ALERT, True, 0.015)]
)
@pytest.mark.parametrize("cost", [0.005, 0.015, 0.025])
def test_a_long_wait_keeps_to_its_share_of_a_core(pace, unhurried, share, cost):
    meter = Meter(pace)
    meter.wait(cost, 60, unhurried=unhurried)
    assert meter.used / meter.time < share


def test_the_end_of_a_short_wait_is_seen_at_once():
    assert max(Meter(ALERT).wait(0.015, 0.5)) < 0.2


def test_dear_looks_do_not_make_us_slow_to_notice():
    assert max(Meter(ALERT).wait(1.0, 60)) == ALERT.most


def test_neither_a_long_wait_nor_the_work_of_deciding_slows_what_follows_a_write():
    meter = Meter(ALERT)
    meter.wait(0.015, 60, unhurried=True)
    meter.used += 5
    meter.pacer.quicken()
    assert meter.wait(0.015, 0.1)[0] < 0.25
