import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Apache Kafka's client as a producer or a consumer of the kind that load.py describes. The
 * arguments are the brokers' addresses, the topic, and {@code produce} or {@code consume}.
 */
public final class JavaClient {
    private static final BufferedReader INPUT =
            new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));

    private JavaClient() {}

    public static void main(String[] args) throws IOException {
        if (args[2].equals("produce")) {
            produce(args[0], args[1]);
        } else {
            consume(args[0], args[1]);
        }
    }

    /**
     * The producer is idempotent by default. A new leader's answer can arrive before the old one's,
     * so each partition's answers are reported in the order in which the records were sent.
     */
    private static void produce(String brokers, String topic) throws IOException {
        var text = new StringSerializer();
        var lastReport = new HashMap<Integer, CompletableFuture<Void>>();
        try (var producer = new KafkaProducer<>(Map.of("bootstrap.servers", brokers), text, text)) {
            for (String line; (line = INPUT.readLine()) != null; ) {
                String[] words = line.split(" ");
                int partition = Integer.parseInt(words[0]);
                var answer = new CompletableFuture<RecordMetadata>();
                var earlier =
                        lastReport.getOrDefault(partition, CompletableFuture.completedFuture(null));
                lastReport.put(
                        partition,
                        answer.thenAcceptBoth(
                                earlier, (it, none) -> report(partition, it.offset(), words[1])));
                producer.send(
                        new ProducerRecord<>(topic, partition, null, words[1]),
                        (stored, error) -> {
                            if (error == null) {
                                answer.complete(stored);
                            } else {
                                System.out.println(error);
                            }
                        });
            }
        }
    }

    /** It commits by itself, since a failed automatic commit would not be seen. */
    private static void consume(String brokers, String topic) {
        Map<String, Object> settings =
                Map.of(
                        "bootstrap.servers", brokers,
                        "group.id", topic,
                        "auto.offset.reset", "earliest",
                        "enable.auto.commit", false);
        var endOfInput = CompletableFuture.supplyAsync(() -> INPUT.lines().count());
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, text, text)) {
            consumer.subscribe(List.of(topic));
            while (!endOfInput.isDone()) {
                var records = consumer.poll(Duration.ofMillis(100));
                records.forEach(it -> report(it.partition(), it.offset(), it.value()));
                if (!records.isEmpty()) {
                    consumer.commitSync();
                }
            }
        }
    }

    private static void report(int partition, long offset, String value) {
        System.out.println(partition + " " + offset + " " + value);
    }
}
