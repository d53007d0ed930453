import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.*;
import java.util.zip.CRC32C;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.common.record.internal.*;
import org.apache.kafka.common.utils.Utils;
import org.xerial.snappy.Snappy;

/**
 * Record batches, from JSON and to text. A list stands for several batches, and one batch has:
 *
 * <pre>
 * times                      a record for each of these event times
 * key, size, headers         of every record; a size of -1 makes a tombstone
 * keys                       a key, or null, for each record
 * binaryHeader               true for a header whose name is not UTF-8
 * codec                      a codec's name, or raw-snappy for snappy with no xerial framing
 * producer, epoch, sequence  for an idempotent batch
 * transactional              true for one that is in a transaction
 * magic                      the format's version
 * set                        fields of the header to overwrite, by the names in FIELDS
 * cut                        how many bytes to leave off the end
 * </pre>
 */
final class Batches {
    private record Place(int at, int size) {}

    private static final int HEADER_SIZE = 61;
    private static final int RAW_SNAPPY = 2;
    private static final Map<String, Place> FIELDS = Map.of(
            "baseOffset", new Place(0, 8),
            "length", new Place(8, 4),
            "crc", new Place(17, 4),
            "attributes", new Place(21, 2),
            "lastOffsetDelta", new Place(23, 4),
            "maxTimestamp", new Place(35, 8),
            "count", new Place(57, 4));

    static MemoryRecords build(JsonNode json) throws IOException {
        var all = new java.io.ByteArrayOutputStream();
        for (JsonNode batch : json.isArray() ? json : List.of(json)) {
            byte[] bytes = batch(batch);
            all.write(bytes, 0, bytes.length - batch.path("cut").asInt());
        }
        return MemoryRecords.readableRecords(ByteBuffer.wrap(all.toByteArray()));
    }

    private static byte[] batch(JsonNode json) throws IOException {
        String codec = json.path("codec").asText("none");
        byte magic = (byte) json.path("magic").asInt(2);
        Compression compression = Compression.of(codec.equals("raw-snappy") ? "none" : codec).build();
        byte[] bytes = Utils.toArray(MemoryRecords.withRecords(
                        magic, 0, compression, TimestampType.CREATE_TIME,
                        json.path("producer").asLong(-1),
                        (short) json.path("epoch").asInt(json.has("producer") ? 0 : -1),
                        json.path("sequence").asInt(-1), -1, json.path("transactional").asBoolean(), records(json))
                .buffer());
        if (magic < 2) {
            return bytes;
        }
        if (json.path("binaryHeader").asBoolean()) {
            // The last record ends with the header's name and the length of its null value.
            bytes[bytes.length - 2] = (byte) 0xff;
        }
        if (codec.equals("raw-snappy")) {
            byte[] body = Snappy.compress(Arrays.copyOfRange(bytes, HEADER_SIZE, bytes.length));
            bytes = ByteBuffer.allocate(HEADER_SIZE + body.length).put(bytes, 0, HEADER_SIZE).put(body).array();
            set(bytes, "attributes", RAW_SNAPPY);
            set(bytes, "length", bytes.length - Records.LOG_OVERHEAD);
        }
        for (var field : json.path("set").properties()) {
            set(bytes, field.getKey(), field.getValue().asLong());
        }
        if (!json.path("set").has("crc")) {
            CRC32C crc = new CRC32C();
            int from = FIELDS.get("attributes").at;
            crc.update(bytes, from, bytes.length - from);
            set(bytes, "crc", crc.getValue());
        }
        return bytes;
    }

    private static SimpleRecord[] records(JsonNode json) {
        byte[] key = json.path("key").isNull() ? null : json.path("key").asText("k").getBytes();
        int size = json.path("size").asInt(1);
        byte[] value = size < 0 ? null : "v".repeat(size).getBytes();
        List<Header> headers = new ArrayList<>();
        for (JsonNode pair : json.path("headers")) {
            byte[] text = pair.get(1).isNull() ? null : pair.get(1).asText().getBytes();
            headers.add(new RecordHeader(pair.get(0).asText(), text));
        }
        if (json.path("binaryHeader").asBoolean()) {
            headers.add(new RecordHeader("?", null));
        }
        List<SimpleRecord> records = new ArrayList<>();
        for (JsonNode time : json.get("times")) {
            if (json.has("keys")) {
                JsonNode own = json.get("keys").get(records.size());
                key = own.isNull() ? null : own.asText().getBytes();
            }
            records.add(new SimpleRecord(time.asLong(), key, value, headers.toArray(Header[]::new)));
        }
        return records.toArray(SimpleRecord[]::new);
    }

    private static void set(byte[] bytes, String field, long value) {
        Place place = FIELDS.get(field);
        for (int i = 0; i < place.size; i++) {
            bytes[place.at + i] = (byte) (value >> 8 * (place.size - 1 - i));
        }
    }

    /** The whole batches. Kafka may add a part of the next, which clients drop. */
    static Map<String, Object> describe(MemoryRecords records) {
        Map<String, Object> batches = new LinkedHashMap<>();
        List<Long> offsets = new ArrayList<>();
        for (RecordBatch batch : records.batches()) {
            List<String> each = new ArrayList<>();
            for (var record : batch) {
                offsets.add(record.offset());
                if (batch.isControlBatch()) {
                    each.add(ControlRecordType.parse(record.key()) + " with " + record.valueSize() + " bytes");
                    continue;
                }
                each.add("%s %s=%s %s".formatted(
                        Replies.time(record.timestamp()), text(record.key()), text(record.value()),
                        Arrays.toString(record.headers())));
            }
            batches.put("[" + batch.baseOffset() + "-" + batch.lastOffset() + "]", new TreeMap<>(Map.of(
                    "isValid", "" + batch.isValid(),
                    "isTransactional", "" + batch.isTransactional(),
                    "codec", batch.compressionType().name,
                    "timestampType", batch.timestampType().name,
                    "maxTimestamp", Replies.time(batch.maxTimestamp()),
                    "producer", batch.hasProducerId() + " " + batch.producerEpoch() + " " + batch.baseSequence(),
                    "leaderEpoch", batch.partitionLeaderEpoch() < 0 ? "-1" : "<some>",
                    "records", each.toString())));
        }
        batches.put("offsets", offsets.toString());
        return batches;
    }

    private static String text(ByteBuffer bytes) {
        if (bytes == null) {
            return "null";
        }
        return bytes.remaining() > 16 ? bytes.remaining() + " bytes #" + bytes.hashCode() : Utils.utf8(bytes);
    }
}
