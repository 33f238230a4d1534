"""Doing what a message says to do, word for word."""

import re
import shlex

from harness.cluster import binary, command


def follow_remedy(ns, message, verb="(?:kubectl|lockstile) "):
    """Runs the first command in the message that starts so. It must name the namespace by itself."""
    match = re.search(rf"(?:: |^) *({verb}[^();\n]*)", message, re.MULTILINE)
    assert match, f"no command in {message!r}"
    program, *args = shlex.split(match[1])
    command(binary() if program == "lockstile" else program, "--kubeconfig", ns.kubeconfig, *args)
