"""The Rust client's examples, run as programs."""

import subprocess
from pathlib import Path

import pytest
from conftest import DEADLINE_SECONDS

ORDERS = ["a scone", "the bill", "two teas"]


@pytest.fixture
def example(request, broker):
    folder = Path(request.config.getoption("binary")).parent / "examples"
    return lambda name: [folder / name, broker.address]


def lines(command):
    return subprocess.check_output(command, text=True, timeout=DEADLINE_SECONDS).splitlines()


def test_orders_are_billed_once_and_can_be_replayed(example):
    assert sorted(line.split(":")[0] for line in lines(example("produce"))) == ORDERS
    assert sorted(lines(example("consume"))) == ORDERS
    assert lines(example("consume")) == []
    assert sorted(line.split(": ")[1] for line in lines(example("replay"))) == ORDERS
