"""Kafka's tools for ACLs and SCRAM credentials, checked against Tidelog's command line."""

import re

import pytest
from driver import ADMIN, EAGER, ClientError, each_library
from processes import eventually
from samples import record

MAIN_CLASSES = {"acls": "AclCommand", "configs": "ConfigCommand"}
TOPIC_AUTHORIZATION_FAILED, SASL_AUTHENTICATION_FAILED = 29, 58

pytestmark = each_library(lambda library: library.name == "java")


@pytest.fixture
def broker(secure_broker):
    return secure_broker


@pytest.fixture
def kafka(broker, client):
    """What `kafka-NAME.sh` prints, given a command line that starts with NAME."""

    def run(line, user=ADMIN, succeeds=True):
        name, *arguments = line.split()
        main = f"org.apache.kafka.tools.{MAIN_CLASSES[name]}"
        result = client.tool(main=main, arguments=arguments, login=broker.login(user))
        assert (result["status"] == 0) == succeeds, result["text"]
        return result["text"]

    return run


def rules(broker):
    form = "{user} {right} {resource} {pattern}"
    return {"deny " * it["deny"] + form.format(**it) for it in broker.json("acl", "list")}


def listed(text):
    """The output of `--list`, in the form of `rules`."""
    found = set()
    for section in text.split("Current ACLs for resource")[1:]:
        resource = r"resourceType=(\w+), name=(\S+), patternType=(\w+)"
        kind, name, match = re.search(resource, section).groups()
        kind = {"TRANSACTIONAL_ID": "txn"}.get(kind, kind.lower())
        pattern = name + "*" * (match == "PREFIXED")
        entry = r"principal=User:(\S+), host=\*, operation=(\w+), permissionType=(\w+)"
        for user, operation, permission in re.findall(entry, section):
            right = {"ALL": "admin"}.get(operation, operation.lower().replace("_", "-"))
            found.add("deny " * (permission == "DENY") + f"{user} {right} {kind} {pattern}")
    return found


def has_password(broker):
    return {it["name"]: it["has_password"] for it in broker.json("user", "list")}


def test_the_producer_and_consumer_roles_are_enough_for_those_clients(broker, client, kafka):
    broker.add_user("till")
    broker.add_user("clerk")
    kafka("acls --add --allow-principal User:till --producer --topic orders")
    kafka("acls --add --allow-principal User:clerk --consumer --topic orders --group billing")
    expected = {f"till {right} topic orders" for right in ("write", "describe", "create")}
    expected |= {f"clerk {right} topic orders" for right in ("read", "describe")}
    expected |= {"clerk read group billing"}
    assert rules(broker) == listed(kafka("acls --list")) == expected

    client.login = broker.login("till")
    client.produce(topic="orders", codec="none", records=[record(0, None, "two teas")])
    client.login = broker.login("clerk")
    client.join("ann", group="billing", topic="orders", protocol=EAGER)
    eventually(lambda: client.history(member="ann")["values"], ["two teas"])
    client.leave("ann")

    kafka("acls --remove --force --allow-principal User:till --producer --topic orders")
    assert rules(broker) == {it for it in expected if it.startswith("clerk")}


def test_a_denial_wins_for_a_user_who_is_made_afterwards(broker, client, kafka):
    kafka("acls --add --allow-principal User:* --operation All --topic *")
    kafka("acls --add --deny-principal User:till --operation All --topic payroll")
    expected = {"* admin topic *", "deny till admin topic payroll"}
    assert rules(broker) == listed(kafka("acls --list")) == expected

    broker.add_user("till")
    for topic in ("orders", "payroll"):
        broker.cli("topic", "create", topic)
    client.login = broker.login("till")
    assert client.list_topics() == ["orders"]
    with pytest.raises(ClientError) as caught:
        client.produce(topic="payroll", codec="none", records=[record(0, None, "a rise")])
    assert caught.value.code == TOPIC_AUTHORIZATION_FAILED

    kafka("acls --remove --force --deny-principal User:till --operation All --topic payroll")
    assert sorted(client.list_topics()) == ["orders", "payroll"]


def test_a_writer_needs_a_further_right_to_see_settings(broker, client, kafka):
    broker.cli("topic", "create", "orders")
    broker.add_user("till", "write --topic orders")
    client.login = broker.login("till")
    with pytest.raises(ClientError) as caught:
        client.describe_settings(topic="orders")
    assert caught.value.code == TOPIC_AUTHORIZATION_FAILED
    kafka("acls --add --allow-principal User:till --operation DescribeConfigs --topic orders")
    assert "retention.ms" in client.describe_settings(topic="orders")


def test_prefixes_and_wildcards_are_listed_matched_and_removed(broker, kafka):
    broker.add_user("clerk", "admin --txn billing-*", "alter-configs --topic *")
    broker.add_user("till", "write --topic orders-eu", "write --topic invoices")
    prefixed = "--topic orders- --resource-pattern-type prefixed"
    kafka(f"acls --add --allow-principal User:clerk --operation Read {prefixed}")
    kafka("acls --add --allow-principal User:clerk --operation All --group *")
    fitting = {"clerk read topic orders-*", "clerk alter-configs topic *"}
    fitting |= {"till write topic orders-eu"}
    others = {"clerk admin txn billing-*", "clerk admin group *", "till write topic invoices"}
    assert rules(broker) == listed(kafka("acls --list")) == fitting | others
    assert listed(kafka("acls --list --topic orders-eu --resource-pattern-type match")) == fitting
    assert listed(kafka("acls --list --topic orders-eu")) == {"till write topic orders-eu"}
    assert len(listed(kafka("acls --list --principal User:till"))) == 2

    kafka(f"acls --remove --force {prefixed}")
    assert rules(broker) == (fitting | others) - {"clerk read topic orders-*"}


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (
            "--allow-principal User:* --deny-principal User:till --deny-host ::1 --topic a",
            "host|DENY",
        ),
        ("--allow-principal User:till --allow-host 127.0.0.1 --topic orders", "host"),
        ("--allow-principal User:till --cluster", "only admins"),
    ],
)
def test_an_acl_that_no_rule_can_express_is_refused_with_a_reason(broker, kafka, flags, reason):
    broker.add_user("till")
    printed = kafka(f"acls --add --operation Describe {flags}", succeeds=False)
    assert re.search(f"Exception: .*({reason})", printed, re.IGNORECASE), printed
    assert rules(broker) == set()


def test_the_idempotent_flag_and_quotas_are_refused(broker, kafka):
    broker.add_user("till")
    producer = "acls --add --allow-principal User:till --producer --topic orders"
    assert "idempotent" in kafka(f"{producer} --idempotent", succeeds=False)
    quota = "--alter --add-config producer_byte_rate=1024"
    kafka(f"configs --entity-type users --entity-name till {quota}", succeeds=False)
    assert {it["produce_rate"] for it in broker.json("user", "list")} == {None}


def test_only_an_admin_changes_acls_and_credentials(broker, kafka):
    broker.add_user("till")
    for line in (
        "acls --add --allow-principal User:till --operation All --topic orders",
        "configs --entity-type users --entity-name new --alter"
        " --add-config SCRAM-SHA-256=[password=high-water]",
    ):
        assert "ClusterAuthorizationException" in kafka(line, user="till", succeeds=False)
    assert rules(broker) == set()
    assert has_password(broker) == {ADMIN: True, "till": True}


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_a_credential_is_added_used_and_deleted(broker, client, kafka, mechanism):
    configs = "configs --entity-type users --entity-name till"
    kafka(f"{configs} --alter --add-config {mechanism}=[iterations=8192,password=high-water]")
    assert has_password(broker) == {ADMIN: True, "till": True}
    for way in (mechanism, "PLAIN"):
        assert client.list_topics(login=broker.login("till", way, "high-water")) == []

    kafka(f"{configs} --alter --delete-config {mechanism}")
    assert not has_password(broker).get("till")
    with pytest.raises(ClientError) as caught:
        client.list_topics(login=broker.login("till", mechanism, "high-water"))
    assert caught.value.code == SASL_AUTHENTICATION_FAILED


def test_credentials_are_described(broker, kafka):
    broker.add_user("clerk")
    configs = "configs --entity-type users"
    credential = "SCRAM-SHA-256=[iterations=8192,password=high-water]"
    kafka(f"{configs} --entity-name till --alter --add-config {credential}")
    assert "SCRAM-SHA-256=iterations=8192" in kafka(f"{configs} --entity-name till --describe")
    described = kafka(f"{configs} --describe")
    assert set(re.findall(r"user-principal '(\w+)'", described)) == set(has_password(broker))
    assert "SCRAM-SHA-512=iterations=16384" in described


def test_one_new_credential_replaces_the_old_password_for_both_mechanisms(broker, client, kafka):
    broker.add_user("till")
    credential = "SCRAM-SHA-256=[password=high-water]"
    kafka(f"configs --entity-type users --entity-name till --alter --add-config {credential}")
    for mechanism in ("SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"):
        with pytest.raises(ClientError) as caught:
            client.list_topics(login=broker.login("till", mechanism))
        assert caught.value.code == SASL_AUTHENTICATION_FAILED
