"""Records for the Kafka clients to write and read, and a look at how they are stored."""

from driver import CODECS
from tidelog.v1 import log_pb2

EPOCH = 1357380000000

# Some clients do not compress a batch that would not shrink.
PADDING = " ebb and flow" * 40


def record(number, key, value, headers=()):
    headers = [{"key": name, "value": text} for name, text in headers]
    return {"event_time": EPOCH + 10 * number, "key": key, "value": value, "headers": headers}


def varied(null_header=True):
    """Every kind of null and empty field, and enough data for several blocks of each codec."""
    headers = [("via", "a"), ("null", None), ("via", "b"), ("empty", ""), ("via", "a")]
    if not null_header:
        headers.remove(("null", None))
    odd = [
        record(0, "headers", PADDING, headers),
        record(1, "tombstone", None, [("why", PADDING)]),
        record(2, None, "no key" + PADDING),
        record(3, "", "", [("why", PADDING)]),
        record(4, "潮", "marée 🌊" + PADDING),
        record(5, "large", PADDING * 300),
    ]
    return odd + [record(n, f"key-{n}", f"{n}{PADDING}") for n in range(len(odd), 200)]


def numbered(records):
    return [{"offset": offset, **record} for offset, record in enumerate(records)]


def stored_codecs(broker, topic):
    """The codecs of the batches in partition 0 that hold records."""
    request = log_pb2.FetchRequest(topic=topic, format=log_pb2.FORMAT_BATCHES)
    batches = [batch.data for batch in broker.log.Fetch(request).batches]
    attributes, count = 22, slice(57, 61)
    return {CODECS[batch[attributes] & 7] for batch in batches if any(batch[count])}


def compacted(broker, topic, codec):
    """Makes a topic whose batches the cleaner has cut records from, and gives what is left."""
    broker.cli("topic", "create", topic, "--compact")
    # Every third record is overwritten, so no batch is kept or dropped whole.
    keys = [f"key-{n}" if n % 3 else "busy" for n in range(300)]
    headers = [("via", "a"), ("via", None)]
    written = [record(n, key, f"{n}{PADDING}", headers) for n, key in enumerate(keys)]
    written.append(record(len(written), "key-1", None, [("why", PADDING)]))
    broker.write(topic, written, "-z", codec)
    broker.cli("topic", "compact", topic)

    latest = {it["key"]: it for it in numbered(written)}
    left = sorted(latest.values(), key=lambda it: it["offset"])
    assert broker.read(topic) == left
    assert stored_codecs(broker, topic) == {codec}
    return left
