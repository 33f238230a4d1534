"""`lockstile run` typed into an interactive shell on a real terminal."""

import os
import pty
import shlex
import sys
from contextlib import suppress

import pytest
from harness.cluster import binary
from harness.kube import CLAIM
from harness.processes import Process
from harness.waiting import until

CTRL_C, CTRL_Z = "\x03", "\x1a"


class Terminal:
    def __init__(self, ns):
        self.master, self.slave = pty.openpty()
        os.set_blocking(self.master, False)
        self.unread = ""
        self.lockstile = shlex.join([binary(), *ns.flags])
        # A session leader takes the first terminal that it opens as its own.
        shell = f"exec bash --norc --noediting -i <>{os.ttyname(self.slave)} >&0 2>&0"
        ns.processes.append(Process(["sh", "-c", shell], {"PS1": "[$?] ready> ", "TERM": "xterm", "HISTFILE": ""}))
        self.expect("[0] ready> ")

    def type(self, text):
        os.write(self.master, text.encode())

    def run(self, *command):
        self.type(f"{self.lockstile} run stock -- {shlex.join(command)}\n")

    def expect(self, text):
        """Returns what came before it."""

        def shown():
            with suppress(BlockingIOError):
                self.unread += os.read(self.master, 65536).decode(errors="replace")
            return text in self.unread

        try:
            until(shown, f"{text!r} on the terminal", 60)
        except AssertionError as error:
            raise AssertionError(f"{error}, which shows {self.unread!r}") from None
        before, _, self.unread = self.unread.partition(text)
        return before


@pytest.fixture
def terminal(ns, cleanup):
    ns.lock()
    terminal = Terminal(ns)
    cleanup.callback(os.close, terminal.master)
    cleanup.callback(os.close, terminal.slave)
    return terminal


def test_the_command_has_the_terminal(terminal):
    terminal.run("sh", "-c", 'test -t 0 && test -t 1 && echo "tty"=yes; read -r word </dev/tty; echo "got $word"')
    terminal.expect("tty=yes")
    terminal.type("hello\n")
    terminal.expect("got hello")
    terminal.expect("[0] ready> ")


def test_a_waiter_shows_its_place_and_the_holder_and_ctrl_c_withdraws_it(ns, journal, terminal):
    for name in ("alice", "bob"):
        ns.claim(name)
    terminal.run(*journal.work("late"))
    terminal.expect("alice")
    until(lambda: len(ns.queue()) == 2, "it to queue")
    terminal.type(CTRL_C)
    terminal.expect("[130] ready> ")
    ns.await_queue("bob")
    until(lambda: len(ns.items(CLAIM)) == 2, "its claim to go", 20)
    assert journal.entered() == []


def test_ctrl_c_while_holding_ends_the_command_and_releases(ns, journal, terminal):
    terminal.run(*journal.work("holder"))
    journal.await_entry("holder")
    terminal.type(CTRL_C)
    terminal.expect("[130] ready> ")
    until(lambda: not ns.items(CLAIM), "its claim to go", 20)


def test_ctrl_c_reaches_the_command_once(terminal):
    script = (
        "import signal, time; seen = []; signal.signal(2, lambda *_: seen.append(1)); print('armed' + '!'); "
        "any(time.sleep(0.05) for _ in iter(lambda: bool(seen), True)); time.sleep(1); print('interrupts', len(seen))"
    )
    terminal.run(sys.executable, "-c", script)
    terminal.expect("armed!")
    terminal.type(CTRL_C)
    assert "interrupts 1" in terminal.expect("[0] ready> ")


def test_ctrl_z_suspends_and_fg_resumes(ns, terminal):
    terminal.run("sh", "-c", 'echo "armed"!; read -r word; echo "got $word"')
    terminal.expect("armed!")
    terminal.type(CTRL_Z)
    terminal.expect("Stopped")
    terminal.expect("ready> ")
    assert len(ns.holders()) == 1
    terminal.type("fg\n")
    terminal.expect("read -r word")
    terminal.type("hello\n")
    terminal.expect("got hello")
    terminal.expect("[0] ready> ")
