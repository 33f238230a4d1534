"""Work that asks for locks, by each way in but the label."""

import shlex
from collections.abc import Sequence
from typing import Any

from . import objects
from .cluster import binary
from .journal import Journal
from .kube import CLAIM, Object, condition
from .namespace import Namespace
from .objects import STOCK
from .processes import Process
from .waiting import until

WAYS = ["init", "pod-run", "run", "holder", "hand"]


class Contenders:
    """Each method returns once the operator has answered the claim, so contenders arrive in the order started.

    A contender's name is also its claim's reason, and its work is open unless given.
    """

    def __init__(self, namespace: Namespace, journal: Journal) -> None:
        self.ns = namespace
        self.journal = journal

    def claims(self, name: str) -> list[Object]:
        return [claim for claim in self.ns.items(CLAIM) if claim["spec"].get("reason") == name]

    def await_claim(self, name: str) -> Object:
        answered = until(lambda: [c for c in self.claims(name) if condition(c, "Granted")], f"an answer to {name}")
        return answered[0]

    def pod(self, name: str, containers: Sequence[Object], init: Sequence[Object] = (), **spec: Any) -> Object:
        """Does not wait."""
        return self.ns.create(objects.pod(name, self.journal, containers, init, **spec))

    def init(self, name: str, *args: str, work: Sequence[str] = (), **spec: Any) -> Object:
        """A pod whose init container is `acquire ARGS`."""
        main = objects.container("work", work or self.journal.work(name))
        pod = self.pod(name, [main], [objects.acquire(*(args or [STOCK]), "--reason", name)], **spec)
        self.await_claim(name)
        return pod

    def run_args(self, name: str, *args: str, work: Sequence[str] = ()) -> list[str]:
        return ["run", *(args or [STOCK]), "--reason", name, "--", *(work or self.journal.work(name))]

    def wrapper(self, name: str, *args: str, work: Sequence[str] = ()) -> Object:
        """A container that is `run ARGS`."""
        return objects.container(name, ["lockstile", *self.run_args(name, *args, work=work)])

    def pod_run(self, name: str, *args: str, work: Sequence[str] = (), **spec: Any) -> Object:
        pod = self.pod(name, [self.wrapper(name, *args, work=work)], **spec)
        self.await_claim(name)
        return pod

    def run(self, name: str, *args: str, work: Sequence[str] = ()) -> Process:
        """`run ARGS` outside any pod."""
        process = self.ns.spawn(*self.run_args(name, *args, work=work))
        self.await_claim(name)
        return process

    def loop(self, name: str, rounds: int, *args: str, work: Sequence[str] = ()) -> Process:
        """Takes the lock for a moment, `rounds` times. Does not wait."""
        run = [binary(), *self.ns.flags, *self.run_args(name, *args, work=work or self.journal.work(name, 0.03))]
        return self._shell(f"for _ in $(seq {rounds}); do {shlex.join(run)}; done")

    def start(
        self, way: str, name: str, locks: Sequence[str] = (STOCK,), mode: str = "Exclusive", priority: int = 0
    ) -> None:
        """Whatever the way, `journal.finish(name)` ends the work and the hold."""
        work = self.journal.work(name, locks=locks, mode=mode)
        args = [*locks, *["--shared"] * (mode == "Shared"), *[f"--priority={priority}"] * (priority != 0)]
        if way == "init":
            self.init(name, *args, work=work)
        elif way == "pod-run":
            self.pod_run(name, *args, work=work)
        elif way == "run":
            self.run(name, *args, work=work)
        elif way == "holder":
            lockstile = shlex.join([binary(), *self.ns.flags])
            self._shell(
                f"token=$({lockstile} acquire {shlex.join(args)} --holder {name} --reason {name})\n"
                f"LOCKSTILE_TOKEN=$token {shlex.join(work)}\n"
                f"{lockstile} release {shlex.join(locks)} --holder {name}"
            )
        elif way == "hand":
            self.ns.create(objects.claim(name, locks, mode, priority=priority, reason=name))
            kubectl = shlex.join(["kubectl", *self.ns.flags])
            self._shell(
                f"{kubectl} wait --for condition=Granted --timeout 10m lockclaim/{name}\n"
                f"{shlex.join(work)}\n"
                f"{kubectl} delete lockclaim/{name}"
            )
        else:
            raise ValueError(f"{way} is not one of {WAYS}")
        self.await_claim(name)

    def drain(self, *names: str) -> None:
        """Lets each finish once it has started. They must start in this order."""
        for name in names:
            self.journal.await_entry(name)
            self.journal.finish(name)
            self.journal.await_exit(name)

    def _shell(self, script: str) -> Process:
        self.ns.processes.append(Process(["sh", "-ec", script]))
        return self.ns.processes[-1]
