"""The Rust client's examples, run as programs."""

import itertools
import subprocess
import time
from pathlib import Path

import pytest
from bank import run_bank
from processes import DEADLINE_SECONDS
from tidelog.v1 import admin_pb2, common_pb2, log_pb2

ORDERS = ["a scone", "the bill", "two teas"]


@pytest.fixture
def example(request, broker):
    folder = Path(request.config.getoption("binary")).parent / "examples"
    return lambda name: [folder / name, broker.address]


@pytest.fixture
def start_service(example, request, tmp_path):
    """Starts a copy, and gives its process and a function for the orders that it has printed."""

    def start(name):
        path = tmp_path / name
        with path.open("w") as output:
            process = subprocess.Popen(example("service"), stdout=output)
        request.addfinalizer(process.wait)
        request.addfinalizer(process.kill)
        return process, lambda: [int(line) for line in path.read_text().split("\n")[:-1]]

    return start


def repeat_until(condition, step):
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        step()
        time.sleep(0.02)


def lines(command):
    return subprocess.check_output(command, text=True, timeout=DEADLINE_SECONDS).splitlines()


def test_orders_are_billed_once_and_can_be_replayed(example):
    assert sorted(line.split(":")[0] for line in lines(example("produce"))) == ORDERS
    assert sorted(lines(example("consume"))) == ORDERS
    assert lines(example("consume")) == []
    assert sorted(line.split(": ")[1] for line in lines(example("replay"))) == ORDERS


def test_copies_of_the_service_share_the_orders_and_stop_without_repeating_one(
    broker, start_service
):
    broker.admin.CreateTopic(admin_pb2.CreateTopicRequest(name="orders", partitions=4))
    numbers = itertools.count()

    def order():
        for partition in range(4):
            records = [common_pb2.Record(value=b"%d" % next(numbers)) for _ in range(5)]
            request = log_pb2.ProduceRequest(topic="orders", partition=partition, records=records)
            broker.log.Produce(request)

    first, first_orders = start_service("first")
    repeat_until(first_orders, order)
    second, second_orders = start_service("second")
    repeat_until(lambda: len(second_orders()) >= 50, order)

    order()
    first.terminate()
    assert first.wait(DEADLINE_SECONDS) == 0
    order()
    total = next(numbers)
    repeat_until(lambda: len({*first_orders(), *second_orders()}) == total, lambda: None)
    second.terminate()
    assert second.wait(DEADLINE_SECONDS) == 0
    assert sorted(first_orders() + second_orders()) == list(range(total))


def test_the_pipeline_posts_each_transfer_once_through_kills(broker, example, pytestconfig):
    run_bank(broker, example("pipeline"), pytestconfig.getoption("kills"))
