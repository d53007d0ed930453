"""Apache Kafka's own command-line tools, and its client with nothing set."""

import errno
import json
import socket

import pytest
from conftest import Broker
from driver import CONSUMER, EAGER, each_library
from processes import eventually, output

MAIN_CLASSES = {
    "topics": "TopicCommand",
    "configs": "ConfigCommand",
    "consumer-groups": "consumer.group.ConsumerGroupCommand",
    "console-producer": "ConsoleProducer",
    "console-consumer": "consumer.ConsoleConsumer",
    "get-offsets": "GetOffsetShell",
    "log-dirs": "LogDirsCommand",
    "transactions": "TransactionsCommand",
}


@pytest.fixture
def kafka(broker, java):
    """Runs what Kafka's `kafka-NAME.sh` does, given a command line that starts with NAME."""

    def run(line, stdin=""):
        name, *arguments = line.split()
        main = f"org.apache.kafka.tools.{MAIN_CLASSES[name]}"
        return output([*java(main), "--bootstrap-server", broker.kafka, *arguments], stdin)

    return run


def table(text):
    """The rows of the consumer groups tool's table."""
    header, *rows = (line.split() for line in text[text.index("GROUP") :].strip().splitlines())
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_default_settings_are_enough_to_send_to_a_new_topic_and_poll_it(request, tmp_path, java):
    # The client may try either address of localhost.
    for family, host in [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")]:
        try:
            socket.create_server((host, 9092), family=family).close()
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                pytest.fail(f"this test needs port 9092 of {host}; stop the program that holds it")

    broker = Broker(request.config.getoption("binary"), tmp_path, flags=())
    request.addfinalizer(broker.kill)
    broker.start()
    assert output(java("FirstUse")) == "hello\n"
    stored = [record["value"] for record in broker.read("greetings")]
    assert stored[:2] == ["too early", "hello"]
    assert broker.bookmarks("newcomers")[0] > 1


def test_the_topics_tool_creates_alters_describes_and_deletes(broker, kafka):
    kafka("topics --create --topic tides --partitions 2 --config retention.ms=3600000")
    kafka("topics --alter --topic tides --partitions 3")
    assert kafka("topics --list").split() == ["tides"]
    summary, *partitions = kafka("topics --describe --topic tides").splitlines()
    assert "PartitionCount: 3" in summary
    assert "retention.ms=3600000" in summary
    assert f"ReplicationFactor: {min(broker.node_count, 3)}" in summary
    assert len(partitions) == 3
    for line, it in zip(partitions, broker.partitions("tides"), strict=True):
        replicas = ",".join(map(str, it["replicas"]))
        assert f"Leader: {it['leader']}\tReplicas: {replicas}\t" in line

    kafka("topics --delete --topic tides")
    assert broker.json("topic", "list") == []


def test_the_configs_tool_adds_describes_and_deletes_settings(broker, kafka):
    def settings():
        return broker.json("topic", "describe", "tides")["settings"]

    broker.cli("topic", "create", "tides")
    defaults = settings()
    configs = "configs --entity-type topics --entity-name tides"
    kafka(f"{configs} --alter --add-config segment.bytes=2097152,min.insync.replicas=1")
    assert settings()["segment.bytes"] == "2097152"
    assert "segment.bytes=2097152" in kafka(f"{configs} --describe")
    kafka(f"{configs} --alter --delete-config segment.bytes,min.insync.replicas")
    assert settings() == defaults
    assert "num.partitions=1" in kafka("configs --entity-type brokers --describe --all")


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_the_console_tools_write_and_read_as_a_group(broker, kafka, protocol):
    lines = "high:04.10\nlow:10.25\n"
    keyed = "--reader-property parse.key=true --reader-property key.separator=:"
    kafka(f"console-producer --topic tides {keyed}", lines)
    assert broker.cli("consume", "tides", "-e", "-f", r"%k:%v\n") == lines

    keyed = "--formatter-property print.key=true --formatter-property key.separator=:"
    group = f"--group readers --command-property group.protocol={protocol}"
    read = kafka(
        f"console-consumer --topic tides --from-beginning --max-messages 2 {keyed} {group}"
    )
    assert read == lines
    assert broker.bookmarks("readers") == {0: 2}


def test_the_consumer_groups_tool_shows_resets_and_deletes_a_native_group(broker, kafka):
    for topic in ("tides", "winds"):
        broker.cli("topic", "create", topic)
        broker.cli("produce", topic, stdin="a\nb\nc\n")
    broker.cli("consume", "tides", "-g", "readers", "-n", 2)
    assert kafka("consumer-groups --list").split() == ["readers"]

    group = "consumer-groups --group readers"
    [row] = table(kafka(f"{group} --describe"))
    assert (row["CURRENT-OFFSET"], row["LOG-END-OFFSET"], row["LAG"]) == ("2", "3", "1")
    kafka(f"{group} --reset-offsets --topic tides --topic winds --to-offset 1 --execute")
    assert broker.cli("consume", "tides", "-g", "readers", "-e") == "b\nc\n"
    kafka(f"{group} --delete-offsets --topic tides")
    assert broker.bookmarks("readers") == {0: 1}
    kafka(f"{group} --delete")
    assert broker.json("group", "list") == []


@each_library(lambda library: library.name == "java")
@pytest.mark.parametrize("protocol", [EAGER, CONSUMER])
def test_the_consumer_groups_tool_shows_live_members(broker, client, kafka, protocol):
    broker.cli("topic", "create", "tides", "-p", 2)
    client.join("ann", group="readers", topic="tides", protocol=protocol)
    eventually(lambda: len(client.history(member="ann")["assigned"]), 2)
    [row] = table(kafka("consumer-groups --group readers --describe --members"))
    assert (row["CLIENT-ID"], row["#PARTITIONS"]) == ("ann", "2")
    client.leave("ann")


def test_the_offsets_and_log_dirs_tools_agree_with_the_command_line(broker, kafka):
    broker.cli("topic", "create", "tides")
    broker.cli("produce", "tides", stdin="a\nb\nc\n")
    assert kafka("get-offsets --topic tides") == "tides:0:3\n"
    nodes = json.loads(kafka("log-dirs --describe").splitlines()[-1])["brokers"]
    stored = [
        (node["broker"], it["partition"], it["size"])
        for node in nodes
        for it in node["logDirs"][0]["partitions"]
    ]
    [described] = broker.partitions("tides")
    copies = sorted(described["replicas"])
    assert sorted(stored) == [(node, "tides-0", described["bytes"]) for node in copies]


@each_library(lambda library: library.name == "java")
def test_the_transactions_tool_finds_and_aborts_what_holds_readers_back(broker, client, kafka):
    def rows(line):
        header, *lines = (it.split() for it in kafka(f"transactions {line}").splitlines())
        return [dict(zip(header, it, strict=True)) for it in lines]

    broker.cli("topic", "create", "tides")
    client.txn_init("ann", id="teller")
    client.txn_begin(producer="ann")
    client.txn_send(producer="ann", topic="tides", value="stuck")
    broker.cli("produce", "tides", stdin="behind\n")

    [listed] = rows("list")
    assert (listed["TransactionalId"], listed["TransactionState"]) == ("teller", "Ongoing")
    [described] = rows("describe --transactional-id teller")
    assert described["TopicPartitions"] == "tides-0"
    producers = rows("describe-producers --topic tides --partition 0")
    starts = {it["ProducerId"]: it["CurrentTransactionStartOffset"] for it in producers}
    assert starts[listed["ProducerId"]] == "0"
    assert rows("find-hanging --broker-id 1 --max-transaction-timeout 0") == []

    kafka("transactions abort --topic tides --partition 0 --start-offset 0")
    assert broker.values("tides") == ["behind"]
    client.txn_close("ann")
