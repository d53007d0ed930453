"""Groups of each client's members, in each protocol that it has."""

from collections import Counter

import pytest
from driver import EAGER, ClientError, each_protocol
from processes import eventually

PARTITIONS = [0, 1, 2, 3]
NON_EMPTY_GROUP = 68


class Group:
    """The group `billing` on the topic `orders`, seen from its members and from the broker."""

    def __init__(self, broker, client, protocol):
        self._broker, self._client, self._protocol = broker, client, protocol
        self.rounds = 0
        broker.cli("topic", "create", "orders", "-p", len(PARTITIONS))

    def join(self, member, static=False):
        fields = {"group": "billing", "topic": "orders", "protocol": self._protocol}
        self._client.join(member, static=static, **fields)

    def history(self, member, of):
        return self._client.history(member=member)[of]

    def held(self, member):
        history = self._client.history(member=member)
        return sorted((Counter(history["assigned"]) - Counter(history["revoked"])).elements())

    def members(self):
        return self._broker.json("group", "describe", "billing")["members"]

    def settle(self, *members):
        """Waits until the members hold equal shares, and the broker agrees. Gives the shares."""

        def shares():
            return {member: self.held(member) for member in members}

        def brokers_view():
            held = {it["client_name"]: it["partitions"] for it in self.members()}
            return {name: sorted(it["partition"] for it in held[name]) for name in held}

        even = [len(PARTITIONS) // len(members)] * len(members)
        eventually(lambda: [len(share) for share in shares().values()], even)
        settled = shares()
        assert sorted(it for share in settled.values() for it in share) == PARTITIONS
        eventually(brokers_view, settled)
        return settled

    def feed(self):
        """Writes a record to each partition, and waits until they are committed."""
        records = [{"partition": it, "value": f"{it}/{self.rounds}"} for it in PARTITIONS]
        self._broker.write("orders", records)
        self.rounds += 1

        def bookmarks():
            # This fails at once if a member has.
            for member in self._client.members:
                self.history(member, "values")
            return self._broker.bookmarks("billing")

        eventually(bookmarks, dict.fromkeys(PARTITIONS, self.rounds))


def values(partitions, *rounds):
    return sorted(f"{partition}/{round}" for partition in partitions for round in rounds)


@pytest.fixture
def group(broker, client, protocol):
    return Group(broker, client, protocol)


@each_protocol()
def test_two_members_share_the_records_and_a_third_resumes(client, group, protocol):
    group.join("ann")
    group.settle("ann")
    group.feed()

    group.join("bob")
    shares = group.settle("ann", "bob")
    given_up = PARTITIONS if protocol == EAGER else shares["bob"]
    assert sorted(group.history("ann", "revoked")) == given_up
    group.feed()
    both_rounds = sorted(values(PARTITIONS, 0) + values(shares["ann"], 1))
    assert sorted(group.history("ann", "values")) == both_rounds

    client.leave("ann")
    assert [it["client_name"] for it in group.members()] == ["bob"]
    group.settle("bob")
    group.feed()
    both_rounds = sorted(values(shares["bob"], 1) + values(PARTITIONS, 2))
    assert sorted(group.history("bob", "values")) == both_rounds

    client.leave("bob")
    group.join("cat")
    group.settle("cat")
    group.feed()
    assert sorted(group.history("cat", "values")) == values(PARTITIONS, 3)
    client.leave("cat")


@each_protocol()
def test_a_member_starts_at_bookmarks_that_the_command_line_set(broker, client, group):
    broker.write("orders", [{"partition": it, "value": "skipped"} for it in PARTITIONS])
    group.rounds += 1
    broker.cli("group", "seek", "billing", "orders", "--to", "end")
    group.join("ann")
    group.settle("ann")
    group.feed()
    assert sorted(group.history("ann", "values")) == values(PARTITIONS, 1)
    client.leave("ann")


@each_protocol(lambda library: library.has_static_members)
def test_a_static_member_restarts_without_a_rebalance(client, group):
    group.join("ann", static=True)
    group.settle("ann")
    group.join("bob", static=True)
    shares = group.settle("ann", "bob")
    group.feed()

    # In the classic protocol, ann is the leader.
    for restarted, other in [("bob", "ann"), ("ann", "bob")]:
        revoked = group.history(other, "revoked")
        client.leave(restarted)
        assert sorted(it["static_id"] for it in group.members()) == ["ann", "bob"]
        group.join(restarted, static=True)
        assert group.settle("ann", "bob") == shares
        group.feed()
        assert group.history(other, "revoked") == revoked
        read = sorted(group.history(restarted, "values"))
        assert read == values(shares[restarted], group.rounds - 1)
    client.leave("ann")
    client.leave("bob")


@each_protocol(lambda library: library.has_admin)
def test_a_group_is_listed_described_and_deleted_once_empty(broker, client, group):
    group.join("ann")
    group.settle("ann")
    group.feed()
    assert client.list_groups() == ["billing"]
    [(name, held)] = client.describe_group(group="billing").items()
    assert (name, sorted(held)) == ("ann", PARTITIONS)
    offsets = client.group_offsets(group="billing", topic="orders")
    assert offsets == {str(partition): 1 for partition in PARTITIONS}

    with pytest.raises(ClientError) as refusal:
        client.delete_group(group="billing")
    assert refusal.value.code == NON_EMPTY_GROUP
    client.leave("ann")
    assert client.describe_group(group="billing") == {}
    client.delete_group(group="billing")
    assert client.list_groups() == broker.json("group", "list") == []
