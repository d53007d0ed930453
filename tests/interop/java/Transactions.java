import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The operations of transactional producers. */
final class Transactions {
    private static final Map<String, KafkaProducer<String, String>> PRODUCERS = new HashMap<>();

    private Transactions() {}

    static void perform(JsonNode request) throws Exception {
        String name = request.path("producer").asText();
        var producer = PRODUCERS.get(name);
        switch (request.path("op").asText()) {
            case "txn_init" -> PRODUCERS.put(name, transactional(request));
            case "txn_begin" -> producer.beginTransaction();
            case "txn_send" -> send(producer, request.path("topic"), request.path("value").asText());
            case "txn_end" -> end(producer, request);
            case "txn_close" -> PRODUCERS.remove(name).close();
            default -> throw new IllegalArgumentException(request.toString());
        }
    }

    static String relay(JsonNode request) throws Exception {
        String group = request.path("group").asText();
        var settings = Driver.settings(request);
        settings.put("group.id", group);
        settings.put("auto.offset.reset", "earliest");
        settings.put("enable.auto.commit", false);
        settings.put("fetch.max.wait.ms", 50);
        var text = new StringDeserializer();
        try (var producer = transactional(request);
                var consumer = new KafkaConsumer<>(settings, text, text)) {
            consumer.subscribe(List.of(request.path("topic").asText()));
            ConsumerRecords<String, String> records;
            do {
                records = consumer.poll(Duration.ofMillis(50));
            } while (records.isEmpty());
            var first = records.iterator().next();

            producer.beginTransaction();
            send(producer, request.path("to"), first.value());
            var partition = new TopicPartition(first.topic(), first.partition());
            var bookmarks = Map.of(partition, new OffsetAndMetadata(first.offset() + 1));
            try {
                producer.sendOffsetsToTransaction(bookmarks, consumer.groupMetadata());
            } catch (NoSuchMethodError before25) {
                // An old client names only the group, by a method that the new one has dropped.
                KafkaProducer.class
                        .getMethod("sendOffsetsToTransaction", Map.class, String.class)
                        .invoke(producer, bookmarks, group);
            }
            end(producer, request);
            return first.value();
        }
    }

    private static KafkaProducer<String, String> transactional(JsonNode request) {
        var settings = Driver.settings(request);
        settings.put("transactional.id", request.path("id").asText());
        settings.put("transaction.timeout.ms", request.path("timeout").asInt());
        var text = new StringSerializer();
        var producer = new KafkaProducer<>(settings, text, text);
        producer.initTransactions();
        return producer;
    }

    private static void send(KafkaProducer<String, String> producer, JsonNode topic, String value)
            throws Exception {
        producer.send(new ProducerRecord<>(topic.asText(), value)).get();
    }

    private static void end(KafkaProducer<String, String> producer, JsonNode request) {
        if (request.path("commit").asBoolean()) {
            producer.commitTransaction();
        } else {
            producer.abortTransaction();
        }
    }
}
