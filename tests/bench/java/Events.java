import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.SplittableRandom;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Makes up the input of a windowed count, and checks its output. The same arguments always give the
 * same events.
 *
 * <p>Arguments: the broker's address, the topic, the number of events, of keys and of events in a
 * window, the start of the first window in milliseconds, and then one of {@code load PARTITIONS
 * VALUE_BYTES} and {@code check}.
 */
public final class Events {
    static final Duration WINDOW = Duration.ofMinutes(1);
    static final Duration LATENESS = Duration.ofSeconds(10);

    private static final long WINDOW_MS = WINDOW.toMillis();
    /** Less than the lateness, so that no event is dropped. */
    private static final long DISORDER_MS = LATENESS.toMillis() / 2;

    private static final long SEED = 1;
    private static final ObjectMapper JSON = new ObjectMapper();

    private interface Visitor {
        void visit(int key, long timeMs);
    }

    private record Cell(String key, long startMs, long endMs) {}

    private final long events;
    private final String[] keys;
    private final long eventsPerWindow;
    private final long startMs;

    private Events(long events, int keys, long eventsPerWindow, long startMs) {
        this.events = events;
        this.keys = new String[keys];
        this.eventsPerWindow = eventsPerWindow;
        this.startMs = startMs;
        for (int key = 0; key < keys; key++) {
            this.keys[key] = "key-" + key;
        }
    }

    public static void main(String[] args) throws Exception {
        var events = new Events(
                Long.parseLong(args[2]), Integer.parseInt(args[3]), Long.parseLong(args[4]), Long.parseLong(args[5]));
        switch (args[6]) {
            case "load" -> events.load(args[0], args[1], Integer.parseInt(args[7]), Integer.parseInt(args[8]));
            case "check" -> events.check(args[0], args[1]);
            default -> throw new IllegalArgumentException("there is no verb " + args[6]);
        }
    }

    private void forEach(Visitor visitor) {
        var random = new SplittableRandom(SEED);
        for (long index = 0; index < events; index++) {
            visitor.visit(random.nextInt(keys.length), earliestMs(index) + random.nextLong(DISORDER_MS));
        }
    }

    private long earliestMs(long index) {
        return startMs + index * WINDOW_MS / eventsPerWindow;
    }

    private static long windowStartMs(long timeMs) {
        return timeMs - timeMs % WINDOW_MS;
    }

    /** Ends each partition with a record that closes every window but its own. */
    private void load(String address, String topic, int partitions, int valueBytes) throws Exception {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", address, "batch.size", 512 << 10, "linger.ms", 100, "send.buffer.bytes", -1);
        var failure = new AtomicReference<Exception>();
        Callback onReply = (stored, error) -> failure.compareAndSet(null, error);
        byte[] value = new byte[valueBytes];
        new SplittableRandom(SEED).nextBytes(value);
        long closingMs = windowStartMs(earliestMs(events) + DISORDER_MS) + WINDOW_MS + LATENESS.toMillis() + 1;
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new ByteArraySerializer())) {
            forEach((key, timeMs) ->
                    producer.send(new ProducerRecord<>(topic, key % partitions, timeMs, keys[key], value), onReply));
            for (int partition = 0; partition < partitions; partition++) {
                producer.send(new ProducerRecord<>(topic, partition, closingMs, "end-" + partition, value), onReply);
            }
        }
        if (failure.get() != null) {
            throw failure.get();
        }
    }

    /** Fails unless what is committed is the right count for each key and window, once each. */
    private void check(String address, String topic) throws IOException {
        var awaited = new HashMap<Cell, Long>();
        forEach((key, timeMs) -> {
            long start = windowStartMs(timeMs);
            awaited.merge(new Cell(keys[key], start, start + WINDOW_MS), 1L, Long::sum);
        });
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(readerSettings(address, "read_committed"), text, text);
                var uncommitted = new KafkaConsumer<>(readerSettings(address, "read_uncommitted"), text, text)) {
            var partitions = consumer.partitionsFor(topic).stream()
                    .map(it -> new TopicPartition(topic, it.partition()))
                    .toList();
            // The last transaction's markers may still be on their way, which holds the stable end back.
            var ends = uncommitted.endOffsets(partitions);
            consumer.assign(partitions);
            long deadline = System.nanoTime() + Duration.ofMinutes(2).toNanos();
            while (partitions.stream().anyMatch(it -> consumer.position(it) < ends.get(it))) {
                if (System.nanoTime() > deadline) {
                    throw new IllegalStateException(topic + " could not be read to its end; is a transaction open?");
                }
                for (var result : consumer.poll(Duration.ofMillis(100))) {
                    tickOff(awaited, result);
                }
            }
        }
        if (!awaited.isEmpty()) {
            var example = awaited.keySet().iterator().next();
            throw new IllegalStateException(awaited.size() + " counts are missing, such as that of " + example);
        }
    }

    private static Map<String, Object> readerSettings(String address, String isolation) {
        return Map.of("bootstrap.servers", address, "isolation.level", isolation, "auto.offset.reset", "earliest");
    }

    private static void tickOff(Map<Cell, Long> awaited, ConsumerRecord<String, String> result) throws IOException {
        JsonNode fields = JSON.readTree(result.value());
        var cell = new Cell(fields.path("key").asText(), fields.path("start").asLong(), fields.path("end").asLong());
        Long count = awaited.remove(cell);
        if (count == null) {
            throw new IllegalStateException(result.value() + " is repeated, or of no closed window");
        }
        if (count != fields.path("count").asLong() || !cell.key().equals(result.key())) {
            throw new IllegalStateException(String.format(
                    "%s under %s should be %s under %s", result.value(), result.key(), count, cell.key()));
        }
    }
}
