"""The commands for people: acquire --holder, release, status, break and the rest."""

import json
import os
import re

import pytest
import yaml
from harness.cluster import binary, command
from harness.kube import CLAIM, LOCK
from harness.objects import acquire, container
from harness.waiting import stays, until
from remedies import follow_remedy


def test_a_named_hold_spans_shells_and_both_ends_can_be_repeated(ns, journal, contenders, tmp_path):
    ns.lock()
    ask = ["acquire", "stock", "--holder", "Deploy #42", "--reason", "schema change"]
    token = ns.cli(*ask, "--token-file", str(tmp_path / "token")).stdout
    assert ns.cli(*ask).stdout == token
    assert int((tmp_path / "token").read_text()) == int(token)
    until(lambda: "leaseDurationSeconds" not in ns.status()["holders"][0], "the waiting lease to be dropped")
    (holder,) = ns.status()["holders"]
    assert (holder["holderName"], holder["reason"], holder["fencingToken"]) == (
        "Deploy #42",
        "schema change",
        int(token),
    )

    contenders.run("next")
    ns.cli("release", "stock", "--holder", "somebody else")
    journal.assert_kept_out("next")
    for _ in range(2):
        ns.cli("release", "stock", "--holder", "Deploy #42")
    journal.await_entry("next")


def test_the_status_says_how_to_release_locks_that_were_taken_together(ns):
    for lock in ("stock", "other"):
        ns.lock(lock)
    ns.cli("acquire", "stock", "other", "--holder=Deploy #42")
    assert ns.cli("release", "stok", "--holder=Deploy #42", check=False).returncode == 69
    follow_remedy(ns, ns.cli("status", "stock").stdout, "lockstile release")
    ns.cli("run", "stock", "other", "--nonblock", "--", "true")


def test_a_short_timeout_does_not_take_a_missing_operator_for_a_busy_lock(far):
    operator = far.start_operator()
    far.lock()
    operator.freeze()
    assert far.cli("run", "stock", "--timeout=0.5", "-E0", "--", "true", check=False).returncode == 69
    operator.thaw()


def test_a_name_can_be_used_again_at_once(ns):
    ns.lock()
    tokens = []
    for _ in range(8):
        tokens.append(int(ns.cli("acquire", "stock", "--holder=ci", "--nonblock").stdout))
        ns.cli("release", "stock", "--holder=ci")
    assert tokens == sorted(set(tokens))


def test_a_name_can_be_used_again_before_the_operator_has_seen_its_release(far):
    operator = far.start_operator()
    far.lock()
    token = int(far.cli("acquire", "stock", "--holder=ci").stdout)
    operator.freeze()
    far.cli("release", "stock", "--holder=ci")
    again = far.spawn("acquire", "stock", "--holder=ci", "--nonblock")
    stays(again.running, "it waits for the operator", 1)
    operator.thaw()
    assert again.wait() == 0
    assert int(again.output().split()[-1]) > token


def test_a_repeated_acquire_that_is_impatient_keeps_the_hold(ns):
    ns.lock()
    token = ns.cli("acquire", "stock", "--holder=ci").stdout
    for flag in ("--nonblock", "--timeout=0.001"):
        assert ns.cli("acquire", "stock", "--holder=ci", flag, check=False).stdout in (token, "")
    stays(lambda: ns.holders() == ["ci"], "ci holds")


@pytest.mark.parametrize(
    "args, complaint",
    [
        (["acquire", "stock"], "--holder"),
        (["release", "stock"], "--holder"),
        (["acquire", "stock", "--holder=h", "--conflict-exit-code=0"], "--conflict-exit-code"),
        (["acquire", "stock", "--holder=h", "--until=Ready"], "--until"),
        (["acquire", "stock", "--holder= "], "--holder"),
        (["run", "stock"], "required"),
        (["run", "a/b", "--", "true"], "not a lock's name"),
        (["run", "stock", "--lease=1s", "--", "true"], "2s"),
        (["run", "stock", "--timeout=soon", "--", "true"], "not a duration"),
        (["status", "-o", "xml"], "json"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_misuse_exits_2_and_names_the_cause(cluster, args, complaint):
    result = command(binary(), "--kubeconfig", cluster.kubeconfig, *args, check=False)
    assert result.returncode == 2 and complaint in result.stderr


def test_a_missing_kubeconfig_or_context_is_named(cluster):
    for flags in (["--kubeconfig", "/no/such/file"], ["--kubeconfig", cluster.kubeconfig, "--context", "nowhere"]):
        result = command(binary(), "status", *flags, check=False)
        assert result.returncode == 69 and flags[-1] in result.stderr


def test_the_context_picks_the_namespace(ns, tmp_path):
    ns.lock("ours")
    config = yaml.safe_load(ns.kubeconfig.read_text())
    config["contexts"].append({"name": "team", "context": config["contexts"][0]["context"] | {"namespace": ns.name}})
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    assert "ours" in command("env", f"KUBECONFIG={tmp_path}/config", binary(), "status", "--context=team").stdout


def test_status_tells_who_holds_and_why_and_the_queue_in_order(ns):
    ns.lock()
    ns.claim("alice", reason="restoring \x1b[2Jthe database")
    for name in ("zoe", "bob"):
        ns.claim(name)
    ns.await_queue("zoe", "bob")
    text = ns.cli("status", "stock").stdout
    assert text.index("alice") < text.index("zoe") < text.index("bob")
    assert "restoring" in text and "\x1b" not in text
    as_json = json.loads(ns.cli("status", "stock", "-o", "json").stdout)
    assert as_json["status"]["holders"][0]["holderName"] == "alice"
    assert yaml.safe_load(ns.cli("status", "stock", "-o", "yaml").stdout)["status"]["waiting"] == 2


def test_status_lists_a_namespace_or_all(ns, new_namespace):
    other = new_namespace()
    ns.lock("ours")
    other.lock("theirs")
    text = ns.cli("status").stdout
    assert "ours" in text and "theirs" not in text
    assert any(other.name in line and "theirs" in line for line in ns.cli("status", "-A").stdout.splitlines())
    result = ns.cli("status", "theirs", check=False)
    assert result.returncode == 69 and "theirs" in result.stderr and ns.name in result.stderr


def test_status_watch_follows_changes(ns):
    ns.lock()
    watch = ns.spawn("status", "stock", "--watch")
    watch.await_output("stock")
    for name in ("alice", "bob"):
        ns.claim(name)
        watch.await_output(name)


def test_status_says_what_blocks_and_what_to_type(ns, contenders):
    ns.lock()
    contenders.pod("broken", [container("work", ["true"], image="absent:1")], [acquire()])
    ns.await_holders("broken")
    ns.claim("next")
    assert ns.await_blocked("HolderCannotStart") in ns.cli("status", "stock").stdout


def test_in_a_log_a_waiter_prints_a_line_per_change(ns, journal, contenders):
    ns.lock()
    for name in ("alice", "bob"):
        ns.claim(name)
    waiter = contenders.run("waiter", "stock", "--lease=10s")
    waiter.await_output("alice")
    journal.assert_kept_out("waiter", seconds=3)
    ns.delete(CLAIM, "alice")
    ns.delete(CLAIM, "bob")
    journal.await_entry("waiter")
    lines = waiter.output().split("\n")
    assert len(lines) == len(set(lines)) and not set("\r\x1b") & set(waiter.output())


@pytest.mark.parametrize("way", ["init", "pod-run", "run"])
def test_break_stops_the_holder_first_and_records_who_did_it(ns, journal, contenders, way):
    ns.lock()
    getattr(contenders, way.replace("-", "_"))("holder", work=journal.work("holder", stubborn=True))
    journal.await_entry("holder")
    contenders.run("next")
    ns.cli("break", "stock")
    journal.await_entry("next")
    journal.check()
    assert journal.holds("holder")[0].terminated
    until(lambda: any("admin" in e["message"] for e in ns.items("Event")), "an event that names the user")
    until(lambda: not ns.get(LOCK, "stock")["metadata"].get("annotations"), "the request to be cleared")
    journal.assert_working("next")


def test_break_cannot_stop_a_named_holder_and_says_what_can(ns):
    ns.lock()
    ns.cli("acquire", "stock", "--holder=alice")
    ns.claim("next")
    result = ns.cli("break", "stock", check=False)
    assert result.returncode == 69 and "--force" in result.stderr
    assert ns.holders() == ["alice"]
    ns.cli("break", "stock", "--force")
    ns.await_grant("next")
    assert "admin" in ns.await_event("stock", "Broken")["message"]


def test_break_refuses_to_guess_among_holders(ns, journal, contenders):
    ns.lock(permits=2)
    runs = {name: contenders.run(name) for name in ("one", "two")}
    claims = {name: contenders.await_claim(name)["metadata"]["name"] for name in runs}
    for name in runs:
        journal.await_entry(name)
    result = ns.cli("break", "stock", check=False)
    assert result.returncode == 69 and all(claim in result.stderr for claim in claims.values())
    assert ns.cli("break", "stock", "--claim=nobody", check=False).returncode == 69
    ns.cli("break", "stock", "--claim", claims["two"])
    assert runs["two"].wait() == 75
    journal.assert_working("one")


def test_breaking_a_free_lock_harms_no_later_holder(ns, journal, contenders):
    ns.lock()
    ns.cli("break", "stock", "--force", check=False)
    contenders.run("later")
    journal.assert_working("later")
    stays(lambda: not journal.holds()[0].terminated, "the later holder works")


NO_CLUSTER = ["env", "KUBECONFIG=/no/such/file"]


def test_help_and_version_need_no_cluster():
    assert re.fullmatch(r"lockstile \d+\.\d+\.\d+\S*\n", command(*NO_CLUSTER, binary(), "--version").stdout)
    for verb in ("acquire", "release", "run", "status", "break"):
        assert verb in command(*NO_CLUSTER, binary(), "--help").stdout
        assert "Example" in command(*NO_CLUSTER, binary(), verb, "--help").stdout


def test_completions_complete():
    script = command(*NO_CLUSTER, binary(), "completions", "bash").stdout
    ask = "COMP_WORDS=(lockstile run --le); COMP_CWORD=2; _lockstile lockstile --le run; echo ${COMPREPLY[@]}"
    assert command("bash", stdin=f"{script}\n{ask}\n").stdout == "--lease\n"
    for shell in ("zsh", "fish"):
        assert "acquire" in command(*NO_CLUSTER, binary(), "completions", shell).stdout


def test_it_works_as_a_kubectl_plugin(ns, tmp_path):
    ns.lock()
    (tmp_path / "kubectl-lockstile").symlink_to(binary())
    plugin = ["env", f"PATH={tmp_path}:{os.environ['PATH']}", "kubectl", "lockstile"]
    result = command(*plugin, "run", "-n", ns.name, "stock", "--", "sh", "-c", "echo $LOCKSTILE_TOKEN")
    assert int(result.stdout) == ns.status()["lastToken"]
    assert "kubectl lockstile" in command(*plugin, "--help").stdout


def test_releasing_under_a_mistyped_name_says_who_holds(ns):
    ns.lock()
    ns.cli("acquire", "stock", "--holder", "Bob")
    assert "held by Bob" in ns.cli("release", "stock", "--holder", "bob").stderr
    assert ns.holders() == ["Bob"]
