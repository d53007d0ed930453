"""What the Python libraries' drivers share: the protocol that driver.py describes, and members."""

import gc
import json
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace


def to_bytes(text):
    return None if text is None else text.encode()


def to_text(data):
    return None if data is None else bytes(data).decode()


def headers_of(record):
    return [(it["key"], to_bytes(it["value"])) for it in record["headers"]]


def as_json(offset, event_time, key, value, headers):
    return {
        "offset": offset,
        "event_time": event_time,
        "key": to_text(key),
        "value": to_text(value),
        "headers": [{"key": name, "value": to_text(data)} for name, data in headers or []],
    }


def end_transaction(producer, request):
    if request.commit:
        producer.commit_transaction()
    else:
        producer.abort_transaction()


class Member:
    """A group's member on a thread of its own, and what has happened to it."""

    def __init__(self, consume, request):
        self.assigned, self.revoked, self.values = [], [], []
        self.leaving = threading.Event()
        self._task = ThreadPoolExecutor().submit(consume, request, self)

    def gain(self, partitions):
        self.assigned += [it.partition for it in partitions]

    def lose(self, partitions):
        self.revoked += [it.partition for it in partitions]

    def history(self):
        if self._task.done():
            self._task.result()
        return {"assigned": self.assigned, "revoked": self.revoked, "values": self.values}

    def leave(self):
        self.leaving.set()
        self._task.result()


def serve(library):
    """Answers requests with the functions of a library's module."""
    members, producers, readers = {}, {}, {}

    def perform(request):
        match request.op:
            case "produce":
                return library.produce(request)
            case "read":
                return library.read(request)
            case "join":
                members[request.member] = Member(library.consume, request)
            case "history":
                return members[request.member].history()
            case "leave":
                members.pop(request.member).leave()
            case "txn_init":
                producers[request.producer] = library.transactional(request)
            case "txn_begin":
                producers[request.producer].begin_transaction()
            case "txn_send":
                library.send(producers[request.producer], request.topic, to_bytes(request.value))
            case "txn_end":
                end_transaction(producers[request.producer], request)
            case "txn_close":
                # librdkafka reports here, once more, that a producer was fenced.
                with suppress(Exception):
                    producers.pop(request.producer).close()
            case "open_reader":
                readers[request.reader] = library.Reader(request)
            case "seek":
                readers[request.reader].seek(request.offset)
            case "poll":
                return readers[request.reader].poll()
            case "close_reader":
                readers.pop(request.reader).close()
            case "relay":
                return to_text(library.relay(request))
            case _:
                return library.administer(request)

    for line in sys.stdin:
        try:
            reply = {"ok": perform(SimpleNamespace(**json.loads(line)))}
        except Exception as error:
            traceback.print_exc()
            reply = {"error": repr(error), "code": library.code(error)}
        # An admin client that an exception refers to would go on calling a broker that is gone.
        gc.collect()
        print(json.dumps(reply), flush=True)
