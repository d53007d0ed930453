import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Writes and reads partition 0. */
final class Records {
    private Records() {}

    static List<Long> produce(JsonNode request) throws Exception {
        var settings = Driver.settings(request);
        settings.put("compression.type", request.path("codec").asText());
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(settings, text, text)) {
            var pending = new ArrayList<Future<RecordMetadata>>();
            for (JsonNode record : request.path("records")) {
                pending.add(producer.send(fromJson(request.path("topic").asText(), record)));
            }
            var offsets = new ArrayList<Long>();
            for (var sent : pending) {
                offsets.add(sent.get().offset());
            }
            return offsets;
        }
    }

    static ArrayNode read(JsonNode request) {
        var settings = Driver.settings(request);
        settings.put("enable.auto.commit", false);
        settings.put("fetch.max.wait.ms", 50);
        if (request.path("committed").asBoolean()) {
            settings.put("isolation.level", "read_committed");
        }
        var text = new StringDeserializer();
        var partition = new TopicPartition(request.path("topic").asText(), 0);
        var records = JsonNodeFactory.instance.arrayNode();
        try (var consumer = new KafkaConsumer<>(settings, text, text)) {
            consumer.assign(List.of(partition));
            consumer.seek(partition, request.path("offset").asLong());
            long end = consumer.endOffsets(List.of(partition)).get(partition);
            while (consumer.position(partition) < end) {
                consumer.poll(Duration.ofMillis(50)).forEach(it -> toJson(it, records.addObject()));
            }
        }
        return records;
    }

    private static ProducerRecord<String, String> fromJson(String topic, JsonNode json) {
        long time = json.path("event_time").asLong();
        String key = json.path("key").textValue();
        var record = new ProducerRecord<>(topic, 0, time, key, json.path("value").textValue());
        for (JsonNode header : json.path("headers")) {
            String value = header.path("value").textValue();
            byte[] bytes = value == null ? null : value.getBytes(StandardCharsets.UTF_8);
            record.headers().add(header.path("key").asText(), bytes);
        }
        return record;
    }

    private static void toJson(ConsumerRecord<String, String> record, ObjectNode json) {
        json.put("offset", record.offset()).put("event_time", record.timestamp());
        json.put("key", record.key()).put("value", record.value());
        ArrayNode headers = json.putArray("headers");
        for (Header header : record.headers()) {
            byte[] bytes = header.value();
            String value = bytes == null ? null : new String(bytes, StandardCharsets.UTF_8);
            headers.addObject().put("key", header.key()).put("value", value);
        }
    }
}
