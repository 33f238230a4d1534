"""Applies manifests/examples, and reads what their containers logged."""

import re
from datetime import datetime

import yaml
from harness.cluster import ROOT
from harness.history import Hold


def example(name):
    return list(yaml.safe_load_all((ROOT / f"manifests/examples/{name}.yaml").read_text()))


def apply(ns, documents):
    ns.kubectl("apply", "-f-", stdin=yaml.safe_dump_all(documents))


def logged(ns, pod, container):
    """The pod's one stretch of work, if it has logged both ends."""
    log = ns.kubectl("logs", pod, "-c", container, "--timestamps", check=False).stdout
    if match := re.search(r"^(\S+) \S+ enter (\d+)$.*^(\S+) \S+ exit$", log, re.MULTILINE | re.DOTALL):
        start, end = (datetime.fromisoformat(match[group]).timestamp() for group in (1, 3))
        return Hold(pod, ("lock",), "Exclusive", int(match[2]), start, end)
