"""The checker that judges every other test must be able to fail."""

import subprocess

import pytest
from harness.history import Hold, violations


def hold(name, start, end, token=None, mode="Exclusive", locks=("stock",)):
    return Hold(name, locks, mode, token, start, end)


@pytest.mark.parametrize(
    "permits, holds, sound",
    [
        (1, [hold("a", 0, 1, 1), hold("b", 2, 3, 2)], True),
        (1, [hold("a", 0, 2), hold("b", 1, 3)], False),
        (2, [hold("a", 0, 2, 2), hold("b", 1, 3, 1)], True),
        (2, [hold("a", 0, 9), hold("b", 1, 3), hold("c", 2, 4)], False),
        (1, [hold("a", 0, 2, 2, "Shared"), hold("b", 1, 3, 1, "Shared")], True),
        (2, [hold("a", 0, 2, mode="Shared"), hold("b", 1, 3)], False),
        (1, [hold("a", 0, 1, 2), hold("b", 2, 3, 1)], False),
        (1, [hold("a", 0, 1, 1), hold("b", 2, 3, 1)], False),
        (1, [hold("a", 0, 1, 1), hold("a", 2, 3, 1)], True),
        (1, [hold("a", 0, 2, locks=("x", "y")), hold("b", 1, 3, locks=("y",))], False),
    ],
)
def test_histories_are_judged(permits, holds, sound):
    assert (not violations(holds, permits)) == sound


def test_unlocked_work_is_caught_even_if_it_is_killed(journal):
    workers = [subprocess.Popen(journal.work(name)) for name in "ab"]
    for name in "abab":
        journal.assert_working(name)
    for worker in workers:
        worker.kill()
        worker.wait()
    with pytest.raises(AssertionError, match="at work together"):
        journal.check()
