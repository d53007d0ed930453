import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicReference;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * A producer and a consumer that set nothing but the broker's address. Kafka's own tools tune both.
 *
 * <p>Arguments: the address, the topic, the number of records, and then {@code consume} or {@code
 * produce VALUES RATE}. The values are a file's lines, and a rate of 0 is no limit. It prints one
 * JSON object.
 */
public final class Defaults {
    private static final Duration PATIENCE = Duration.ofSeconds(60);

    private Defaults() {}

    public static void main(String[] args) throws Exception {
        var settings = Map.<String, Object>of("bootstrap.servers", args[0]);
        int records = Integer.parseInt(args[2]);
        switch (args[3]) {
            case "produce" -> produce(settings, args[1], records, Path.of(args[4]), Integer.parseInt(args[5]));
            case "consume" -> consume(settings, args[1], records);
            default -> throw new IllegalArgumentException("there is no verb " + args[3]);
        }
    }

    /** A record's latency runs from when it was due. The first fifth of the records are not counted. */
    private static void produce(Map<String, Object> settings, String topic, int records, Path file, int rate)
            throws Exception {
        List<byte[]> values = Files.readAllLines(file).stream().map(String::getBytes).toList();
        var latencies = new long[rate > 0 ? records : 0];
        var failure = new AtomicReference<Exception>();
        var bytes = new ByteArraySerializer();
        try (var producer = new KafkaProducer<>(settings, bytes, bytes)) {
            producer.partitionsFor(topic);
            long began = System.nanoTime();
            for (int sent = 0; sent < records; sent++) {
                int index = sent;
                long due = rate > 0 ? began + sent * 1_000_000_000L / rate : 0;
                while (rate > 0 && System.nanoTime() < due) {
                    LockSupport.parkNanos(due - System.nanoTime());
                }
                producer.send(new ProducerRecord<>(topic, values.get(sent % values.size())), (stored, error) -> {
                    if (error != null) {
                        failure.set(error);
                    } else if (rate > 0) {
                        latencies[index] = System.nanoTime() - due;
                    }
                });
            }
            producer.flush();
            double seconds = (System.nanoTime() - began) / 1e9;
            if (failure.get() != null) {
                throw failure.get();
            }
            long[] counted = Arrays.stream(latencies).skip(records / 5).sorted().toArray();
            double p99 = counted.length == 0 ? 0 : counted[(int) (counted.length * 0.99)] / 1e6;
            System.out.printf("{\"seconds\":%f,\"p99_ms\":%f}%n", seconds, p99);
        }
    }

    private static void consume(Map<String, Object> settings, String topic, int records) {
        var bytes = new ByteArrayDeserializer();
        try (var consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
            var partitions = consumer.partitionsFor(topic).stream()
                    .map(it -> new TopicPartition(topic, it.partition()))
                    .toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            partitions.forEach(consumer::position);
            long began = System.nanoTime();
            for (int read = 0; read < records; ) {
                int count = consumer.poll(PATIENCE).count();
                if (count == 0) {
                    throw new IllegalStateException("only " + read + " records came");
                }
                read += count;
            }
            System.out.printf("{\"seconds\":%f}%n", (System.nanoTime() - began) / 1e9);
        }
    }
}
