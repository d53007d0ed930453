"""What a Kafka client writes, the command line reads, and the other way round."""

import pytest
from driver import CODECS, each_library
from samples import compacted, numbered, stored_codecs, varied

pytestmark = [each_library(), pytest.mark.parametrize("codec", CODECS)]


def test_records_are_stored_as_sent_and_read_back(broker, client, codec):
    broker.cli("topic", "create", "tides")
    sent = varied(null_header=client.library.sends_null_headers)
    assert client.produce(topic="tides", codec=codec, records=sent) == list(range(len(sent)))
    assert stored_codecs(broker, "tides") == {codec}
    assert broker.read("tides") == numbered(sent)
    assert client.read(topic="tides", offset=0) == numbered(sent)


def test_native_records_are_read_from_inside_a_batch(broker, client, codec):
    broker.cli("topic", "create", "tides")
    broker.write("tides", varied(), "-z", codec)
    assert stored_codecs(broker, "tides") == {codec}
    assert client.read(topic="tides", offset=0) == numbered(varied())
    assert client.read(topic="tides", offset=101) == numbered(varied())[101:]


def test_batches_that_the_cleaner_rewrote_are_read(broker, client, codec):
    left = compacted(broker, "tides", codec)
    assert client.read(topic="tides", offset=0) == left
