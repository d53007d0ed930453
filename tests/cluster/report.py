"""The tables that the modes print."""

from collections.abc import Iterator
from contextlib import contextmanager

from load import Load


def print_row(label: str, cells: list[str]) -> None:
    print(f"{label:<44}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def print_pause_heading(load: Load) -> None:
    print(f"Each client writes to each partition every {load.round_seconds} s.")
    print_row("Longest pause in a partition, in seconds", [it.name for it in load.clients])


@contextmanager
def step(label: str, load: Load) -> Iterator[None]:
    """Sees a change through until every client has written and read after it, and prints a row."""
    first_round = load.rounds_begun
    load.wait_for_round(first_round)
    yield
    load.wait_for_round(load.rounds_begun)
    print_row(label, [f"{seconds:.2f}" for seconds in load.longest_pauses(first_round)])
