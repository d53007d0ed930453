"""Running programs, and waiting for what they do."""

import subprocess
import time

# Generous: it ends a hang, and asserts nothing about speed.
DEADLINE_SECONDS = 120

# These start quickly and stay small.
JVM = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]


def output(command, stdin="", env=None):
    """What a command prints. It must succeed."""
    options = {"env": env, "encoding": "utf-8", "timeout": DEADLINE_SECONDS}
    result = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, **options)
    assert result.returncode == 0, result.stdout
    return result.stdout


def eventually(observe, expected):
    """Waits until `observe()` gives what is expected."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    while (seen := observe()) != expected and time.monotonic() < deadline:
        time.sleep(0.05)
    assert seen == expected
