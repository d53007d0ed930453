"""Exactly once from read to write, with the Java client."""

from bank import run_bank


def test_java_tellers_post_each_transfer_once_through_kills(broker, java, pytestconfig):
    run_bank(broker, [*java("Teller"), broker.kafka], pytestconfig.getoption("kills"))
