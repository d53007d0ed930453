"""A group that moves to the consumer protocol (KIP-848) and back while it is being read."""

import pytest
from driver import CONSUMER, COOPERATIVE, EAGER, LIBRARIES
from processes import eventually
from test_kafka_groups import PARTITIONS, Group, values

CASES = [
    (library, protocol)
    for library in LIBRARIES
    for protocol in (EAGER, COOPERATIVE)
    if CONSUMER in library.protocols
]


@pytest.mark.parametrize(("client", "classic"), CASES, indirect=["client"], ids=str)
def test_a_group_changes_protocol_one_member_at_a_time(broker, client, classic):
    group, read = Group(broker, client, classic), []

    def join(member, protocol):
        client.join(member, group="billing", topic="orders", protocol=protocol)
        group.settle(*client.members)
        group.feed()

    def leave(member):
        read.extend(group.history(member, "values"))
        client.leave(member)
        if client.members:
            group.settle(*client.members)
            group.feed()

    join("ann", classic)
    join("bob", classic)
    for old, new, protocol in [
        ("ann", "cat", CONSUMER),
        ("bob", "dan", CONSUMER),
        ("cat", "eve", classic),
        ("dan", "fay", classic),
    ]:
        leave(old)
        join(new, protocol)
    eventually(lambda: broker.json("group", "describe", "billing")["state"], "stable")
    leave("eve")
    leave("fay")
    assert sorted(read) == values(PARTITIONS, *range(group.rounds)), "not each record once"
