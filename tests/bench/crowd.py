"""Thousands of group members that only join and send heartbeats, in either of two protocols.

A real consumer takes threads, connections and fetches, which would hide what joining costs. These
members write the few messages that they need themselves.
"""

import multiprocessing
import socket
import struct
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from loads import TOPIC
from process import BenchError, expect
from servers.tidelog import Tidelog

CONNECTIONS = 20
TIMEOUT_MS = 600_000
# The pause between two rounds of heartbeats, which is what the broker asks of Kafka's members.
ROUND_SECONDS = 0.1
MAX_ROUNDS = 100


@dataclass
class Member:
    group: str
    id: str
    # Its version or epoch, which is 0 until it has joined.
    version: int = 0
    partitions: int = 0
    # In Kafka's protocol, the encoded list of the partitions that it owns.
    owned: bytes = b"\1"


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def read_varint(source: BytesIO) -> int:
    [byte] = source.read(1)
    return byte if byte < 128 else byte & 127 | read_varint(source) << 7


class Connection:
    def __init__(self, address: str) -> None:
        host, port = address.rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")

    def close(self) -> None:
        self.input.close()
        self.socket.close()


class Kafka(Connection):
    def ask(self, key: int, version: int, body: bytes) -> bytes:
        request = struct.pack(">hhih", key, version, 0, 0) + body
        self.socket.sendall(struct.pack(">i", len(request)) + request)
        return self.input.read(int.from_bytes(self.input.read(4), "big"))[4:]

    def heartbeat(self, member: Member) -> None:
        """Sends version 0 of ConsumerGroupHeartbeat."""

        def text(value: str) -> bytes:
            return varint(len(value) + 1) + value.encode()

        body = b"\0" + text(member.group) + text(member.id)
        body += struct.pack(">ibbi", member.version, 0, 0, TIMEOUT_MS)
        body += b"\2" + text(TOPIC) + b"\0" + member.owned + b"\0"
        reply = BytesIO(self.ask(68, 0, body))
        expect("a heartbeat's error code", struct.unpack(">xih", reply.read(7))[1], 0)
        for _ in ("error message", "member id"):
            reply.read(max(read_varint(reply) - 1, 0))
        member.version, _, _ = struct.unpack(">iib", reply.read(9))
        # A member that says what it owns is always told its assignment. Two lists of tags follow.
        member.owned = reply.read()[:-2]
        member.partitions = read_varint(BytesIO(member.owned[17:])) - 1 if member.owned[1:] else 0

    def commit(self, group: str) -> None:
        """Sends version 2 of OffsetCommit, as a client that is no member."""

        def text(value: str) -> bytes:
            return struct.pack(">h", len(value)) + value.encode()

        body = text(group) + struct.pack(">ihqi", -1, 0, -1, 1) + text(TOPIC)
        reply = self.ask(8, 2, body + struct.pack(">iiqh", 1, 0, 0, 0))
        expect("a commit's error code", int.from_bytes(reply[-2:], "big"), 0)


class Grpc(Connection):
    """Just enough of HTTP/2 for one small call at a time."""

    DATA, HEADERS, SETTINGS, WINDOW_UPDATE = 0, 1, 4, 8
    END_STREAM, ACK, END_HEADERS = 1, 1, 4
    INITIAL_WINDOW_SIZE, WINDOW = 4, 1 << 30

    def __init__(self, address: str) -> None:
        super().__init__(address)
        self.stream = -1
        settings = struct.pack(">HI", self.INITIAL_WINDOW_SIZE, self.WINDOW)
        self.socket.sendall(
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
            + self.frame(self.SETTINGS, 0, 0, settings)
            + self.frame(self.WINDOW_UPDATE, 0, 0, struct.pack(">I", self.WINDOW))
        )

    @staticmethod
    def frame(kind: int, flags: int, stream: int, body: bytes) -> bytes:
        return len(body).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + body

    def call(self, method: str, fields: dict[int, int | str]) -> bytes:
        def text(value: str) -> bytes:
            return varint(len(value)) + value.encode()

        headers = {":method": "POST", ":scheme": "http", ":path": f"/tidelog.v1.Groups/{method}"}
        headers |= {":authority": "localhost", "content-type": "application/grpc"}
        block = b"".join(b"\0" + text(name) + text(value) for name, value in headers.items())
        message = b"".join(
            bytes([tag << 3]) + varint(value)
            if isinstance(value, int)
            else bytes([tag << 3 | 2]) + text(value)
            for tag, value in fields.items()
        )
        self.stream += 2
        body = struct.pack(">BI", 0, len(message)) + message
        self.socket.sendall(
            self.frame(self.HEADERS, self.END_HEADERS, self.stream, block)
            + self.frame(self.DATA, self.END_STREAM, self.stream, body)
        )
        reply = b""
        while True:
            length = int.from_bytes(self.input.read(3), "big")
            kind, flags, _ = struct.unpack(">BBI", self.input.read(6))
            body = self.input.read(length)
            if kind == self.DATA:
                reply += body
            elif kind == self.SETTINGS and not flags & self.ACK:
                self.socket.sendall(self.frame(self.SETTINGS, self.ACK, 0, b""))
            elif kind == self.HEADERS and flags & self.END_STREAM:
                if not reply:
                    raise BenchError(f"the broker refused a member's {method}")
                return reply[5:]

    def heartbeat(self, member: Member) -> None:
        who: dict[int, int | str] = {1: member.group, 2: member.id}
        if member.version:
            reply = self.call("Heartbeat", who | {3: member.version})
        else:
            reply = self.call("Join", who | {3: TOPIC, 7: TIMEOUT_MS})
        for assignment in fields_of(reply, 1):
            [member.version] = fields_of(assignment, 1)
            member.partitions = len(fields_of(assignment, 2))


def fields_of(message: bytes, wanted: int) -> list[Any]:
    """The values of one field, in a protobuf message of only varints and byte strings."""
    source, values = BytesIO(message), []
    while source.tell() < len(message):
        key, number = read_varint(source), read_varint(source)
        value = source.read(number) if key & 7 == 2 else number
        if key >> 3 == wanted:
            values.append(value)
    return values


PROTOCOLS = ("native", "consumer")


def fill(broker: Tidelog, protocol: str, group: str, size: int) -> None:
    """Has `size` members join, and returns when each has one of the topic's `size` partitions."""
    members = [Member(group, f"member-{number}") for number in range(size)]

    def connect() -> Grpc | Kafka:
        return Grpc(broker.address) if protocol == "native" else Kafka(broker.kafka_address)

    with ExitStack() as life, ThreadPoolExecutor(CONNECTIONS) as threads:
        connections = [life.enter_context(closing(connect())) for _ in range(CONNECTIONS)]

        def send_heartbeats(index: int) -> None:
            for member in members[index::CONNECTIONS]:
                connections[index].heartbeat(member)

        for _ in range(MAX_ROUNDS):
            list(threads.map(send_heartbeats, range(CONNECTIONS)))
            if all(member.partitions == 1 for member in members):
                return
            time.sleep(ROUND_SECONDS)
    raise BenchError(f"{size:,} members did not settle")


def commit_until_told(address: str, pipe: Any) -> None:
    with closing(Kafka(address)) as connection:
        connection.commit("bystander")
        pipe.send("ready")
        times: list[float] = []
        while not times or not pipe.poll(0.005):
            began = time.monotonic()
            connection.commit("bystander")
            times.append(time.monotonic() - began)
    pipe.send(times)


@contextmanager
def committing(address: str) -> Iterator[list[float]]:
    """Commits for another group, from a process of its own. The list gets each one's seconds."""
    ours, theirs = multiprocessing.Pipe()
    context = multiprocessing.get_context("fork")
    process = context.Process(target=commit_until_told, args=(address, theirs), daemon=True)
    process.start()
    theirs.close()
    times: list[float] = []
    try:
        ours.recv()
        yield times
        ours.send("stop")
        times += ours.recv()
    finally:
        process.kill()
        process.join()
