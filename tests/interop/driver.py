"""Every Kafka client library behind one interface, so that one test serves them all.

A driver is a small program around one library. It reads a JSON object a line, with `op`, `broker`
and the fields below, and answers each with `{"ok": RESULT}` or `{"error": TEXT, "code": NUMBER}`,
where the number is Kafka's error code. A record is as in `tidelog consume --json`. Operations on
records use partition 0.

| op                | Fields                                 | Result                            |
|-------------------|----------------------------------------|-----------------------------------|
| produce           | topic, codec, records                  | Their offsets                     |
| read              | topic, offset, committed               | The records from there to the end |
| txn_init          | producer, id, timeout (in ms)          |                                   |
| txn_begin         | producer                               |                                   |
| txn_send          | producer, topic, value                 |                                   |
| txn_end           | producer, commit                       |                                   |
| txn_close         | producer                               |                                   |
| relay             | id, timeout, group, topic, to, commit  | The value that it read            |
| join              | member, group, topic, protocol, static |                                   |
| history           | member                                 | assigned, revoked, values         |
| leave             | member                                 |                                   |
| open_reader       | reader, topic, offset, rack, committed |                                   |
| seek              | reader, offset                         |                                   |
| poll              | reader                                 | The values that one poll gave     |
| close_reader      | reader                                 |                                   |
| create_topic      | topic, partitions, settings            |                                   |
| list_topics       |                                        | Their names                       |
| count_partitions  | topic                                  | The count                         |
| add_partitions    | topic, partitions (the new count)      |                                   |
| describe_settings | topic                                  | Values by name                    |
| alter_settings    | topic, settings                        |                                   |
| offset_at         | topic, time                            | The first offset from that time   |
| delete_records    | topic, offset                          |                                   |
| delete_topic      | topic                                  |                                   |
| list_groups       |                                        | Their names                       |
| describe_group    | group                                  | Partitions by client id           |
| group_offsets     | group, topic                           | Offsets by partition              |
| delete_group      | group                                  |                                   |

With a `login`, the client uses TLS and trusts the PEM file `ca`. It logs in with `mechanism`,
`user` and `password`, or else with `identity`, a PEM file that holds a key and its certificate.

A member runs in the background with its name as its client id, and as its instance id if it is
static. It commits whatever it reads. Its history lists all that it has been given, lost and read.

A reader is a consumer that is in no group, and resets to the earliest offset. Only the Java and
confluent-kafka drivers have readers.

`txn_send` waits for its acknowledgement. `relay` joins a group, reads one record, and ends a
transaction that both copies its value and moves the group's bookmark. `read` needs a record at the
very end, and not a transaction's marker.
"""

import json
import select
import subprocess
from dataclasses import dataclass

import pytest
from processes import DEADLINE_SECONDS

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")

# The two kinds of rebalance in the classic protocol, and the protocol of KIP-848.
EAGER, COOPERATIVE, CONSUMER = "eager", "cooperative", "consumer"

ADMIN, PASSWORD = "admin", "spring tide, neap=tide"

# No test lasts as long as a transaction with this timeout.
LONG_TIMEOUT_MS = 600_000


@dataclass(frozen=True)
class Library:
    name: str
    protocols: tuple[str, ...]
    has_static_members: bool = True
    has_admin: bool = True
    sends_null_headers: bool = True
    tells_stable_offset: bool = True
    reads_pem: bool = True

    def __str__(self):
        return self.name


LIBRARIES = [
    Library("java", (EAGER, COOPERATIVE, CONSUMER)),
    Library("java-2.1", (EAGER,), has_static_members=False, has_admin=False, reads_pem=False),
    Library("confluent-kafka", (EAGER, COOPERATIVE, CONSUMER)),
    Library("kafka-python", (EAGER, COOPERATIVE), sends_null_headers=False),
    Library("franz-go", (EAGER, COOPERATIVE, CONSUMER)),
    Library("sarama", (EAGER, COOPERATIVE), tells_stable_offset=False),
    Library("sarama-2.1", (EAGER,), has_static_members=False, tells_stable_offset=False),
]


def each_library(wanted=lambda library: True):
    """Runs a test with the `client` of each library."""
    return pytest.mark.parametrize(
        "client", list(filter(wanted, LIBRARIES)), indirect=True, ids=str
    )


def each_protocol(wanted=lambda library: True):
    """Runs a test with the `client` of each library, and each `protocol` that it has."""
    cases = [(it, protocol) for it in LIBRARIES if wanted(it) for protocol in it.protocols]
    return pytest.mark.parametrize(("client", "protocol"), cases, indirect=["client"], ids=str)


class ClientError(Exception):
    def __init__(self, error, code):
        super().__init__(f"{error} (code {code})")
        self.code = code


class Driver:
    """A driver's process. What it logs goes to the test's standard error."""

    def __init__(self, command):
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.is_busy = False

    def call(self, request):
        self.is_busy = True
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        self._process.stdin.flush()
        ready, _, _ = select.select([self._process.stdout], [], [], DEADLINE_SECONDS)
        assert ready, f"{request['op']} did not return"
        line = self._process.stdout.readline()
        assert line, f"the driver died in {request['op']}"
        self.is_busy = False
        reply = json.loads(line)
        if "error" in reply:
            raise ClientError(**reply)
        return reply["ok"]

    def kill(self):
        self._process.kill()
        self._process.communicate()


class Client:
    """A driver aimed at one broker: `client.read(topic="t", offset=0)`."""

    def __init__(self, library, driver, address):
        self.library = library
        self._driver = driver
        self._address = address
        self.login = None
        self.members = set()
        self.producers = set()
        self.readers = set()

    def __getattr__(self, op):
        common = {"op": op, "broker": self._address, "login": self.login}
        return lambda **fields: self._driver.call(common | fields)

    def read(self, committed=False, **fields):
        return self.__getattr__("read")(committed=committed, **fields)

    def txn_init(self, producer, id, timeout=LONG_TIMEOUT_MS):
        self.producers.add(producer)
        self.__getattr__("txn_init")(producer=producer, id=id, timeout=timeout)

    def txn_close(self, producer):
        self.__getattr__("txn_close")(producer=producer)
        self.producers.remove(producer)

    def join(self, member, **fields):
        self.members.add(member)
        self.__getattr__("join")(member=member, **{"static": False, **fields})

    def leave(self, member):
        self.__getattr__("leave")(member=member)
        self.members.remove(member)

    def open_reader(self, reader, **fields):
        self.readers.add(reader)
        self.__getattr__("open_reader")(reader=reader, **fields)

    def close_reader(self, reader):
        self.__getattr__("close_reader")(reader=reader)
        self.readers.remove(reader)
