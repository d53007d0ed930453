"""Starting programs that cannot outlive the test, and waiting for what they do."""

import os
import time
from collections.abc import Callable

# Generous: it ends a hang, and asserts nothing about speed.
DEADLINE_SECONDS = 120

# The kernel kills a program that is started behind this when the test ends, however it ends.
MORTAL = ["setpriv", "--pdeathsig", "KILL"]

# The developer's own settings must not reach the nodes or the clients.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("TIDELOG_")}


class Failure(Exception):
    """The cluster or a client has broken a promise."""


def holds_within(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def wait_until(what: str, condition: Callable[[], bool]) -> None:
    if not holds_within(DEADLINE_SECONDS, condition):
        raise Failure(f"gave up waiting until {what}")
