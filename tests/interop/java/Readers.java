import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Consumers of partition 0 that are in no group, and that the test polls itself. */
final class Readers {
    private static final Map<String, KafkaConsumer<String, String>> OPEN = new HashMap<>();

    private Readers() {}

    static List<String> perform(JsonNode request) {
        String name = request.path("reader").asText();
        var consumer = OPEN.get(name);
        switch (request.path("op").asText()) {
            case "open_reader" -> OPEN.put(name, open(request));
            case "seek" -> {
                long offset = request.path("offset").asLong();
                consumer.assignment().forEach(it -> consumer.seek(it, offset));
            }
            case "poll" -> {
                var values = new ArrayList<String>();
                consumer.poll(Duration.ofMillis(50)).forEach(it -> values.add(it.value()));
                return values;
            }
            default -> OPEN.remove(name).close();
        }
        return null;
    }

    private static KafkaConsumer<String, String> open(JsonNode request) {
        var settings = Driver.settings(request);
        settings.put("client.rack", request.path("rack").asText());
        settings.put("auto.offset.reset", "earliest");
        settings.put("fetch.max.wait.ms", 50);
        if (request.path("committed").asBoolean()) {
            settings.put("isolation.level", "read_committed");
        }
        var text = new StringDeserializer();
        var consumer = new KafkaConsumer<>(settings, text, text);
        var partition = new TopicPartition(request.path("topic").asText(), 0);
        consumer.assign(List.of(partition));
        consumer.seek(partition, request.path("offset").asLong());
        return consumer;
    }
}
