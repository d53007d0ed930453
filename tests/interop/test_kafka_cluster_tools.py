"""Kafka's tools for replicas, leaders and the quorum, checked against Tidelog's command line."""

import json
import re
import secrets

import pytest
from cluster import start_cluster
from driver import each_library
from processes import eventually

MAIN_CLASSES = {
    "reassign-partitions": "reassign.ReassignPartitionsCommand",
    "leader-election": "LeaderElectionCommand",
    "metadata-quorum": "MetadataQuorumCommand",
    "log-dirs": "LogDirsCommand",
}

pytestmark = each_library(lambda library: library.name == "java")


@pytest.fixture
def move_rate():
    return "100MiB"


@pytest.fixture
def nodes(request, tmp_path, move_rate):
    return start_cluster(request, tmp_path, move_rate)


@pytest.fixture
def broker(nodes):
    """The node that the tools are given. No test kills it."""
    return nodes[3]


@pytest.fixture
def kafka(client):
    """What `kafka-NAME.sh` prints, given a command line that starts with NAME."""

    def run(line, succeeds=True):
        name, *arguments = line.split()
        main = f"org.apache.kafka.tools.{MAIN_CLASSES[name]}"
        result = client.tool(main=main, arguments=arguments)
        assert (result["status"] == 0) == succeeds, result["text"]
        return result["text"]

    return run


@pytest.fixture
def reassign(kafka, tmp_path):
    """Runs the tool with a plan that has these replicas for a topic's first partitions."""

    def run(flags, *replicas, topic="tides", succeeds=True):
        rows = [{"topic": topic, "partition": n, "replicas": it} for n, it in enumerate(replicas)]
        plan = tmp_path / "plan.json"
        plan.write_text(json.dumps({"version": 1, "partitions": rows}))
        return kafka(f"reassign-partitions --reassignment-json-file {plan} {flags}", succeeds)

    return run


@pytest.fixture
def move(broker, reassign):
    """Moves a topic's first partitions, and waits until they have arrived."""

    def run(*replicas, topic="tides"):
        reassign("--execute", *replicas, topic=topic)
        eventually(lambda: column(broker, "replicas", topic), list(replicas))
        eventually(lambda: broker.json("cluster", "status")["moves"], [])

    return run


def column(broker, field, topic="tides"):
    return [it[field] for it in broker.partitions(topic)]


def stored_copies(kafka):
    """The size of each copy by its node and partition, as the log dirs tool gives them."""
    nodes = json.loads(kafka("log-dirs --describe").splitlines()[-1])["brokers"]
    return {
        (node["broker"], it["partition"]): it["size"]
        for node in nodes
        for it in node["logDirs"][0]["partitions"]
    }


def test_a_generated_plan_is_executed_and_verified(broker, kafka, reassign, move, tmp_path):
    broker.cli("topic", "create", "tides", "-p", 3, "-r", 2)
    broker.write("tides", [{"key": str(it), "value": "ebb"} for it in range(100)])
    written = sorted(broker.values("tides", "-f", r"%p %o %k %v\n"))
    assert any(3 in it for it in column(broker, "replicas"))

    topics = tmp_path / "topics.json"
    topics.write_text(json.dumps({"version": 1, "topics": [{"topic": "tides"}]}))
    text = kafka(
        f"reassign-partitions --generate --topics-to-move-json-file {topics} --broker-list 1,2"
    )
    current, proposed = (
        [it["replicas"] for it in json.loads(line)["partitions"]]
        for line in text.splitlines()
        if line.startswith("{")
    )
    assert current == column(broker, "replicas")
    assert [sorted(it) for it in proposed] == [[1, 2]] * 3

    move(*proposed)
    assert reassign("--verify", *proposed).count("is completed") == 3
    assert sorted(broker.values("tides", "-f", r"%p %o %k %v\n")) == written
    sizes = enumerate(column(broker, "bytes"))
    assert stored_copies(kafka) == {(id, f"tides-{n}"): size for n, size in sizes for id in (1, 2)}


def test_a_plan_changes_the_number_of_copies_unless_that_is_disallowed(broker, reassign, move):
    broker.cli("topic", "create", "tides", "-r", 1)
    broker.cli("produce", "tides", stdin="a\n")
    flags = "--execute --disallow-replication-factor-change"
    assert "number of copies is 1" in reassign(flags, [1, 2, 3], succeeds=False)

    move([1, 2, 3])
    assert column(broker, "in_sync") == [[1, 2, 3]]
    broker.cli("produce", "tides", stdin="b\n")
    [leader] = column(broker, "leader")
    follower = leader % 3 + 1
    move([follower])
    broker.cli("produce", "tides", stdin="c\n")
    assert column(broker, "leader") == [follower]
    assert broker.values("tides") == ["a", "b", "c"]


def test_a_bad_plan_or_a_throttle_is_refused_and_nothing_moves(broker, kafka, reassign):
    broker.cli("topic", "create", "tides", "-r", 1)
    before = column(broker, "replicas")
    elsewhere = [before[0][0] % 3 + 1]

    assert "Unknown broker id 9" in reassign("--execute", [9], succeeds=False)
    assert "tides-1" in reassign("--execute", elsewhere, elsewhere, succeeds=False)
    text = reassign("--execute --throttle 1000000", elsewhere, succeeds=False)
    assert re.search(r"InvalidConfigurationException: .*replication\.throttled\.replicas", text)
    assert "No partition reassignments found" in kafka("reassign-partitions --list")
    assert column(broker, "replicas") == before


@pytest.mark.parametrize("move_rate", ["1KiB"])
def test_a_slow_move_is_listed_and_cancelled(broker, kafka, reassign):
    broker.cli("topic", "create", "tides", "-r", 2)
    # Each batch takes minutes to pay for, however it is compressed.
    values = [secrets.token_hex(200_000) for _ in range(3)]
    for value in values:
        broker.cli("produce", "tides", stdin=value)
    [[leader, old]] = column(broker, "replicas")
    [new] = {1, 2, 3} - {leader, old}

    reassign("--execute", [leader, new])
    listed = f"tides-0: replicas: {leader},{new},{old}. adding: {new}. removing: {old}."
    assert listed in kafka("reassign-partitions --list")
    assert "still in progress" in reassign("--verify", [leader, new])
    [moving] = broker.json("cluster", "status")["moves"]
    assert (moving["from"], moving["to"]) == ([leader, old], [leader, new])

    assert "Successfully cancelled" in reassign("--cancel", [leader, new])
    assert "No partition reassignments found" in kafka("reassign-partitions --list")
    assert column(broker, "replicas") == [[leader, old]]
    assert set(stored_copies(kafka)) == {(leader, "tides-0"), (old, "tides-0")}
    assert broker.values("tides") == values


def test_the_preferred_leader_is_elected_if_it_is_up(nodes, broker, kafka, move):
    elect = "leader-election --election-type preferred --topic tides --partition 0"
    broker.cli("topic", "create", "tides")

    def is_elected_by_the_tool():
        preferred, other = (2, 1) if column(broker, "leader") == [1] else (1, 2)
        move([preferred, other, 3])
        text = kafka(elect)
        assert column(broker, "leader") == [preferred]
        return "Successfully completed leader election (PREFERRED)" in text

    # The cluster returns leaders by itself too, and may be the first to do so.
    eventually(is_elected_by_the_tool, True)
    assert "Valid replica already elected" in kafka(elect)

    [preferred] = column(broker, "leader")
    nodes[preferred].kill()
    eventually(lambda: broker.nodes()[preferred]["state"], "down")
    assert "PreferredLeaderNotAvailableException" in kafka(elect, succeeds=False)


def test_an_unclean_election_gives_up_what_only_a_dead_node_has(nodes, broker, kafka, move):
    elect = "leader-election --election-type unclean --partition 0 --topic"
    broker.cli("topic", "create", "tides", "-r", 2, "-c", "min.insync.replicas=1")
    broker.cli("topic", "create", "winds", "-r", 1)
    move([1, 2])
    move([1], topic="winds")
    broker.cli("produce", "tides", stdin="on both\n")
    assert "Valid replica already elected" in kafka(f"{elect} tides")

    nodes[2].kill()
    eventually(lambda: broker.nodes()[2]["state"], "down")
    broker.cli("produce", "tides", stdin="only on the first\n")
    nodes[1].kill()
    nodes[2].restart()
    eventually(lambda: [broker.nodes()[id]["state"] for id in (1, 2)], ["down", "up"])
    assert broker.json("cluster", "status")["leaderless"] == 2

    assert "EligibleLeadersNotAvailableException" in kafka(f"{elect} winds", succeeds=False)
    assert "Successfully completed leader election (UNCLEAN)" in kafka(f"{elect} tides")
    assert column(broker, "leader") == [2]
    broker.cli("produce", "tides", stdin="afterwards\n")
    assert broker.values("tides") == ["on both", "afterwards"]


def test_the_quorum_tool_shows_the_controller_and_a_voter_that_lags(nodes, broker, kafka):
    def replication():
        header, *rows = map(str.split, kafka("metadata-quorum describe --replication").splitlines())
        return {int(row[0]): dict(zip(header, row, strict=True)) for row in rows}

    cluster = broker.json("cluster", "status")
    lines = kafka("metadata-quorum describe --status").splitlines()
    status = dict(re.split(r":\s+", line, maxsplit=1) for line in lines)
    assert int(status["LeaderId"]) == cluster["controller"]
    assert int(status["HighWatermark"]) > 0
    voters = {it["id"]: it["endpoints"] for it in json.loads(status["CurrentVoters"])}
    assert voters == {it["id"]: [f"PEER://{it['peer']}"] for it in cluster["nodes"]}
    assert status["CurrentObservers"] == "[]"
    eventually(lambda: [it["Lag"] for it in replication().values()], ["0"] * 3)

    victim = min({1, 2} - {cluster["controller"]})
    nodes[victim].kill()
    eventually(lambda: broker.nodes()[victim]["state"], "down")
    rows = replication()
    assert int(rows[victim]["Lag"]) > 0
    leaders = [id for id, it in rows.items() if it["Status"] == "Leader"]
    assert leaders == [broker.json("cluster", "status")["controller"]]
