import java.time.Duration;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.EmitStrategy;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.TimeWindows;
import org.apache.kafka.streams.kstream.Windowed;
import org.apache.kafka.streams.processor.TimestampExtractor;
import org.apache.kafka.streams.state.Stores;

/**
 * What `tidelog window` does, with Kafka Streams: counts each key in tumbling windows, exactly once,
 * and writes each count when its window closes. It prints the seconds from its first record until
 * the last offset is committed, and deletes the topics that held its state.
 *
 * <p>Arguments: the broker's address, the input topic, the number of records in it, the output
 * topic, and a folder for the state.
 */
public final class WindowedCount {
    private static final Duration STALL = Duration.ofMinutes(2);
    private static final long POLL_MS = 20;

    private WindowedCount() {}

    public static void main(String[] args) throws Exception {
        String application = args[3] + "-counter";
        var began = new AtomicLong();
        TimestampExtractor eventTime = (record, partitionTime) -> {
            if (began.get() == 0) {
                began.compareAndSet(0, System.nanoTime());
            }
            return record.timestamp();
        };
        var topology = topology(args[1], eventTime, args[3]);
        try (var admin = Admin.create(Map.<String, Object>of("bootstrap.servers", args[0]))) {
            try (var streams = new KafkaStreams(topology, settings(args[0], application, args[4]))) {
                runUntilCommitted(streams, admin, application, Long.parseLong(args[2]));
                System.out.printf("{\"seconds\": %s}%n", (System.nanoTime() - began.get()) / 1e9);
            }
            var topics = admin.listTopics().names().get();
            admin.deleteTopics(topics.stream().filter(it -> it.startsWith(application)).toList()).all().get();
        }
    }

    private static Topology topology(String input, TimestampExtractor eventTime, String output) {
        // A window must still be in the store when the record that closes it has moved time on.
        var store = Stores.inMemoryWindowStore("counts", Events.WINDOW.multipliedBy(3), Events.WINDOW, false);
        var builder = new StreamsBuilder();
        builder.stream(input, Consumed.with(Serdes.String(), Serdes.ByteArray()).withTimestampExtractor(eventTime))
                .groupByKey()
                .windowedBy(TimeWindows.ofSizeAndGrace(Events.WINDOW, Events.LATENESS))
                .emitStrategy(EmitStrategy.onWindowClose())
                .count(Materialized.<String, Long>as(store).withKeySerde(Serdes.String()))
                .toStream()
                .map(WindowedCount::result)
                .to(output, Produced.with(Serdes.String(), Serdes.String()));
        return builder.build();
    }

    private static KeyValue<String, String> result(Windowed<String> cell, Long count) {
        String json = "{\"start\":" + cell.window().start() + ",\"end\":" + cell.window().end()
                + ",\"key\":\"" + cell.key() + "\",\"count\":" + count + "}";
        return KeyValue.pair(cell.key(), json);
    }

    private static Properties settings(String address, String application, String folder) {
        var settings = new Properties();
        settings.put("bootstrap.servers", address);
        settings.put("application.id", application);
        settings.put("state.dir", folder);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("commit.interval.ms", 100);
        // By default it looks for closed windows once a second, and so leaves the last ones unwritten.
        settings.put("__emit.interval.ms.kstreams.windowed.aggregation__", 0L);
        settings.put("num.stream.threads", 2);
        settings.put("max.poll.records", 50_000);
        settings.put("buffered.records.per.partition", 100_000);
        settings.put("max.partition.fetch.bytes", 16 << 20);
        settings.put("batch.size", 1_000_000);
        settings.put("receive.buffer.bytes", -1);
        settings.put("send.buffer.bytes", -1);
        return settings;
    }

    private static void runUntilCommitted(KafkaStreams streams, Admin admin, String group, long records)
            throws Exception {
        var failure = new AtomicReference<Throwable>();
        streams.setUncaughtExceptionHandler(error -> {
            failure.set(error);
            return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
        });
        streams.start();
        long committed = 0;
        long advanced = System.nanoTime();
        while (committed < records) {
            Thread.sleep(POLL_MS);
            long latest = committed(admin, group);
            if (latest > committed) {
                committed = latest;
                advanced = System.nanoTime();
            } else if (failure.get() != null || System.nanoTime() - advanced > STALL.toNanos()) {
                throw new IllegalStateException("it stopped after " + committed + " records", failure.get());
            }
        }
    }

    private static long committed(Admin admin, String group) throws Exception {
        var offsets = admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
        return offsets.values().stream().mapToLong(it -> it == null ? 0 : it.offset()).sum();
    }
}
