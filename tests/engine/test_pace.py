import pytest

from pcmk_restart.engine.pace import ALERT, AT_EASE, Pacer


def wait(pace, cost, seconds):
    """The pauses of a wait in which each look costs this much CPU time."""
    pacer, now, pauses = Pacer(0.0, 0.0), 0.0, []
    while now < seconds:
        now += cost
        pauses.append(pacer.pause(pace, now, cost * (len(pauses) + 1)))
        now += pauses[-1]
    return pauses


@pytest.mark.parametrize(("pace", "share"), [(ALERT, 0.06), (AT_EASE, 0.025)])
@pytest.mark.parametrize("cost", [0.005, 0.015, 0.025])
def test_a_long_wait_keeps_to_its_share_of_a_core(pace, share, cost):
    assert len(wait(pace, cost, 60)) * cost / 60 < share


def test_what_follows_a_write_at_once_is_seen_at_once():
    assert max(wait(ALERT, 0.015, 0.5)) < 0.15


def test_dear_looks_do_not_make_us_slow_to_notice():
    assert max(wait(ALERT, 1.0, 60)) == ALERT.longest
