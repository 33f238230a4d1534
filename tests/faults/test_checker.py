"""The checker catches each kind of violation, and excuses only what the promises leave out."""

import pytest
from harness.history import Hold

from .checker import RECOVERY_LIMIT, judge
from .history import BY_HAND, LIBRARY_LOOP, Fault, History, Lock, Request, Round
from .layout import build_partition
from .loop_log import LoopLog

ONE_SITE = Lock("stock", "Queue", ("east",))
TWO_SITES = Lock("stock", "Queue", ("east", "west"))
QUIET = [Round(began=0, healed=0, recovered=0, ended=100)]


def visit(start, end, token, site="east", asked=0, mode="Exclusive", priority=0, way=BY_HAND):
    return locals()


def history(lock, *visits, now=100, **fields):
    requests, holds = {}, []
    for number, each in enumerate(visits):
        name, asked = f"work-{number}", each["asked"]
        requests[name] = Request(
            name, lock, each["site"], each["way"], asked, each["mode"], each["priority"], asked + 0.1, each["end"]
        )
        holds.append(Hold(name, (lock.name,), each["mode"], each["token"], each["start"], each["end"]))
    return History([lock], requests, holds, now, **fields)


def verdict(*args, **fields):
    return [("allowed " if each.allowed else "") + each.kind for each in judge(history(*args, **fields))]


def loss(start, end, backend="redis"):
    return [Fault("flush", backend, start, end, loses=backend)]


def test_turns_taken_in_order_pass():
    assert verdict(TWO_SITES, visit(1, 2, 1), visit(2, 3, 2, "west"), visit(3, 4, 3, asked=2), rounds=QUIET) == []


@pytest.mark.parametrize("site", ["east", "west"])
def test_overlap_is_caught(site):
    assert verdict(TWO_SITES, visit(1, 3, 1), visit(2, 4, 2, site)) == ["overlap"]


def test_permits_bound_the_crowd():
    seats = Lock("stock", "Queue", ("east",), permits=2)
    assert verdict(seats, visit(1, 5, 1), visit(2, 5, 2)) == []
    assert verdict(seats, visit(1, 5, 1), visit(2, 5, 2), visit(3, 5, 3)) == ["overlap"]


def test_readers_may_meet_each_other_but_no_writer():
    assert verdict(ONE_SITE, visit(1, 3, 1, mode="Shared"), visit(2, 4, 2, mode="Shared")) == []
    assert verdict(ONE_SITE, visit(1, 3, 1, mode="Shared"), visit(2, 4, 2)) == ["overlap"]


def test_overlap_between_sites_is_allowed_across_a_loss():
    assert verdict(TWO_SITES, visit(1, 50, 1), visit(40, 41, 2, "west"), faults=loss(5, 6)) == ["allowed overlap"]


@pytest.mark.parametrize(
    ("site", "faults"),
    [
        ("east", loss(15, 16)),
        ("west", loss(5, 6)),
        ("west", loss(45, 46)),
        ("west", loss(15, 16, "zookeeper")),
        ("west", [Fault("cut", "redis", 15, 45)]),
    ],
    ids=["one site", "loss before", "loss after", "another backend", "nothing lost"],
)
def test_nothing_else_excuses_overlap(site, faults):
    visits = visit(11, 50, 1, asked=10), visit(40, 41, 2, site, asked=39)
    assert verdict(TWO_SITES, *visits, faults=faults) == ["overlap"]


@pytest.mark.parametrize("token", [4, 5, None], ids=["fell", "repeated", "missing"])
def test_a_token_that_did_not_rise_is_caught(token):
    assert verdict(ONE_SITE, visit(1, 2, 5), visit(3, 4, token)) == ["token"]


def test_tokens_must_rise_over_a_loss():
    assert verdict(TWO_SITES, visit(1, 2, 5), visit(40, 41, 4, "west"), faults=loss(5, 6)) == ["token"]


def test_overtaking_is_caught_where_the_algorithm_is_fair():
    visits = visit(5, 6, 1, asked=2), visit(7, 8, 2, asked=1)
    assert verdict(ONE_SITE, *visits) == ["fairness"]
    assert verdict(Lock("stock", "SetNX", ("east",)), *visits) == []


def test_requests_made_together_may_go_in_either_order():
    assert verdict(ONE_SITE, visit(5, 6, 1, asked=1.05), visit(7, 8, 2, asked=1)) == []


def test_priority_outranks_arrival():
    assert verdict(ONE_SITE, visit(1, 4, 1), visit(5, 6, 2, asked=2, priority=1), visit(7, 8, 3, asked=1)) == []
    ignored = visit(1, 4, 1), visit(5, 6, 2, asked=1), visit(7, 8, 3, asked=2, priority=1)
    assert verdict(ONE_SITE, *ignored) == ["fairness"]


@pytest.mark.parametrize("waiter", [{"site": "west"}, {"way": "run"}])
def test_other_sites_and_leased_waiters_keep_their_places_while_nothing_fails(waiter):
    visits = visit(11, 12, 1, asked=10), visit(13, 14, 2, asked=1, **waiter)
    assert verdict(TWO_SITES, *visits, rounds=QUIET) == ["fairness"]
    assert verdict(TWO_SITES, *visits, rounds=[Round(began=0, healed=20, recovered=21)]) == []


def test_a_later_waiter_of_another_site_may_start_first_only_if_a_permit_is_left():
    seats = Lock("stock", "Queue", ("east", "west"), permits=2)
    visits = visit(11, 12, 2, asked=10), visit(11.1, 14, 3, "west", asked=1)
    assert verdict(seats, *visits, rounds=QUIET) == []
    assert verdict(seats, visit(0.5, 11.05, 1), *visits, rounds=QUIET) == ["fairness"]


def test_a_waiter_that_started_first_with_a_later_token_was_not_delayed():
    seats = Lock("stock", "Queue", ("east", "west"), permits=2)
    assert verdict(seats, visit(11, 12, 2, asked=10), visit(10.8, 14, 3, "west", asked=1), rounds=QUIET) == []


def test_a_site_that_stays_idle_after_healing_is_caught_once_its_time_is_up():
    east, west = visit(11, 12, 1, asked=11), visit(13, 14, 2, "west", asked=13)
    rounds = [Round(began=5, healed=10)]
    assert verdict(TWO_SITES, east, rounds=rounds, now=RECOVERY_LIMIT) == []
    assert verdict(TWO_SITES, east, rounds=rounds, now=RECOVERY_LIMIT + 11) == ["progress"]
    assert verdict(TWO_SITES, east, west, rounds=rounds, now=RECOVERY_LIMIT + 11) == []


def test_a_request_that_is_never_served_is_caught_though_others_are():
    record = history(ONE_SITE, visit(11, 12, 1, asked=11), rounds=[Round(5, 10)], now=RECOVERY_LIMIT + 11)
    record.requests["forgotten"] = Request("forgotten", ONE_SITE, "east", BY_HAND, asked=1)
    assert [(each.kind, "forgotten" in each.text) for each in judge(record)] == [("progress", True)]


def build_multi_lock_history(*visits):
    """The first visit also holds the lock `other`, which is the only lock of the rest."""
    other = Lock("other", "Queue", ("east",))
    record = history(other, *visits)
    record.locks.append(ONE_SITE)
    record.holds[0].locks = (ONE_SITE.name, other.name)
    record.requests["work-0"].lock, record.requests["work-0"].extra_locks = ONE_SITE, (other,)
    return record


def test_overlap_on_a_claims_second_lock_is_caught():
    findings = judge(build_multi_lock_history(visit(1, 3, 1), visit(2, 4, 2)))
    assert [(each.kind, each.lock) for each in findings] == [("overlap", "other")]


def test_a_claims_token_and_arrival_order_are_not_judged_on_its_second_lock():
    assert judge(build_multi_lock_history(visit(7, 8, 1, asked=1), visit(5, 6, 9, asked=2))) == []


def test_a_violation_that_a_fault_reports_is_a_finding():
    fault = Fault("interrupted", "commands", 1, 2, violations=[("stock", "the claim is still granted")])
    assert verdict(ONE_SITE, faults=[fault]) == ["fault"]


def test_a_lock_without_steady_load_may_stay_idle():
    idle_lock = Lock("stock", "Queue", ("east",), has_steady_load=False)
    assert verdict(idle_lock, rounds=[Round(began=5, healed=10)], now=RECOVERY_LIMIT + 11) == []


@pytest.mark.parametrize(("permit_counts", "expected"), [((2, 1), []), ((2, 2), ["overlap"]), ((1, 3), ["overlap"])])
def test_a_hold_counts_with_all_its_permits(permit_counts, expected):
    record = history(Lock("stock", "Queue", ("east",), permits=3), visit(1, 5, 1), visit(2, 5, 2))
    for request, permit_count in zip(record.requests.values(), permit_counts):
        request.permit_count = permit_count
    assert [each.kind for each in judge(record)] == expected


@pytest.mark.parametrize(
    ("step", "expected"),
    [(visit(3, 6, 1), []), (visit(3, 8, 1), ["overlap"]), (visit(9, 10, 1), ["overlap"]), (visit(3, 6, 3), ["token"])],
    ids=["parallel steps", "outlasts the handoff", "starts after the handoff", "another token"],
)
def test_joined_work_is_part_of_the_named_hold(step, expected):
    record = history(ONE_SITE, visit(1, 2, 1), visit(3, 5, 1), step, visit(7, 8, 2))
    record.requests["work-1"].joins = record.requests["work-2"].joins = "work-0"
    assert [each.kind for each in judge(record)] == expected


@pytest.mark.parametrize(("key", "expected"), [("a", ["overlap", "token"]), ("b", [])])
def test_each_partition_is_judged_as_its_own_lock(key, expected):
    partitions = {each: build_partition(ONE_SITE, each) for each in "ab"}
    record = history(partitions["a"], visit(1, 3, 2), visit(2, 4, 1))
    record.locks.append(partitions["b"])
    record.requests["work-1"].lock, record.holds[1].locks = partitions[key], (partitions[key].name,)
    assert [each.kind for each in judge(record)] == expected


def test_recent_history_keeps_long_holds_and_the_holds_that_recent_work_joined():
    record = history(ONE_SITE, visit(1, 2, 1), visit(3, 4, 2), visit(4, 12, 2), visit(11, 13, 3))
    record.requests["work-2"].joins = "work-1"
    recent = record.select_recent(since=10)
    assert [hold.name for hold in recent.holds] == ["work-1", "work-2", "work-3"]
    assert [each.kind for each in judge(recent)] == ["overlap"]


def judge_with_loop(tmp_path, log_text, *visits, **fields):
    log = LoopLog(tmp_path / "loop", Request("loop", ONE_SITE, "east", LIBRARY_LOOP, asked=0))
    log.path.write_text(log_text)
    log.read_new_lines()
    record = history(ONE_SITE, *visits, **fields)
    record.add_loop_holds(log.build_holds())
    return [each.kind for each in judge(record)]


@pytest.mark.parametrize(
    ("log_text", "expected"),
    [
        ("enter 1 0 1\nexit 2\nenter 7 6 9\nexit 8\n", []),
        ("enter 1 0 1\nexit 4\n", ["overlap"]),
        ("enter 4 0 9\n", ["overlap"]),
        ("enter 6 0 9\nexit 7\nenter 7 7 9\nexit 8\n", ["token"]),
        ("enter 1 0 1\nexit 2\nenter 4 3", []),
    ],
    ids=["in order", "late exit", "killed in a hold", "repeated token", "incomplete line"],
)
def test_loop_holds_are_judged_with_the_others(tmp_path, log_text, expected):
    assert judge_with_loop(tmp_path, log_text, visit(3, 5, 5)) == expected


@pytest.mark.parametrize(("requested", "rounds", "expected"), [(10, QUIET, ["fairness"]), (2, QUIET, []), (10, [], [])])
def test_a_loop_may_overtake_a_waiter_only_while_the_leaders_watch_can_lag(tmp_path, requested, rounds, expected):
    log_text = f"enter 11 {requested} 1\nexit 12\n"
    assert judge_with_loop(tmp_path, log_text, visit(13, 14, 2, asked=1), rounds=rounds) == expected


def test_a_grant_is_direct_only_if_its_claim_was_admitted_and_never_stored_its_token():
    record = history(ONE_SITE, visit(1, 2, 1), visit(3, 4, 2), visit(5, 6, 3), api_tokens={2})
    record.requests["work-0"].was_admitted = record.requests["work-1"].was_admitted = True
    assert [record.is_direct(hold) for hold in record.holds] == [True, False, False]
