"""The Rust client's examples, run as programs."""

import csv
import itertools
import json
import signal
import subprocess
import time
from pathlib import Path

import pytest
from bank import run_bank
from processes import DEADLINE_SECONDS
from tidelog.v1 import admin_pb2, common_pb2, log_pb2

ORDERS = ["a scone", "the bill", "two teas"]
SAMPLES = Path(__file__).parents[2] / "samples"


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


def test_flights_are_windowed_and_joined(broker, example, monkeypatch):
    monkeypatch.chdir(SAMPLES.parent)
    commands = (SAMPLES / "README.md").read_text().split("```sh\n")[1].split("```")[0]
    for command in commands.splitlines():
        broker.cli(*command.split()[1:])
    flights = list(csv.DictReader((SAMPLES / "flights.csv").read_text().splitlines()))

    *hours, summary = lines(example("delays"))
    counted = sum(int(line.split()[2].removeprefix("flights=")) for line in hours)
    assert summary == f"{200 - counted} of 200 flights came too late to count"
    assert "EWR 10:00 flights=2 mean_delay=-1.0 p90_delay=2.0 most_to=IAH" in hours

    rows = lines(example("weather"))
    assert len(rows) == len(flights)
    assert "United Air Lines Inc. 1545 from EWR: 39.02 F" in rows


def test_fraud_alerts_follow_the_rules_as_they_change(broker, example, request):
    process = subprocess.Popen(example("fraud"))
    request.addfinalizer(process.wait)
    request.addfinalizer(process.kill)
    repeat_until(lambda: "fraud-alerts" in broker.cli("topic", "list"), lambda: None)

    def pay(card, *countries):
        payments = [json.dumps({"card": card, "amount": 900, "country": it}) for it in countries]
        broker.cli("produce", "payments", stdin="\n".join(payments))

    def alerts():
        return [
            json.loads(line) for line in broker.cli("consume", "fraud-alerts", "-e").splitlines()
        ]

    broker.cli("produce", "fraud-rules", "-k", "large", stdin='{"max_amount": 500}')
    repeat_until(alerts, lambda: pay("1", "FR"))
    assert alerts()[0] == {"card": "1", "rule": "large", "reason": "a payment of 900"}

    broker.cli("produce", "fraud-rules", "-k", "spree", stdin='{"max_countries": 1}')
    pay("2", "FR", "NO", "FR")
    spree = {"card": "2", "rule": "spree", "reason": "3 payments in 2 countries"}
    repeat_until(lambda: spree in alerts(), lambda: time.sleep(0.2))
    process.send_signal(signal.SIGINT)
    assert process.wait(DEADLINE_SECONDS) == 0
