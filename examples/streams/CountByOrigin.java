import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.UncheckedIOException;
import java.util.Properties;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;

/**
 * Counts flights by origin, exactly once, and writes each running count to a topic.
 *
 * <p>Arguments: the broker's Kafka address, the topic of flights, the topic for the counts, the
 * microseconds to pause after each flight, and a folder for the state.
 */
public final class CountByOrigin {
    private static final ObjectMapper JSON = new ObjectMapper();

    private CountByOrigin() {}

    public static void main(String[] args) {
        long pause = TimeUnit.MICROSECONDS.toNanos(Long.parseLong(args[3]));
        var builder = new StreamsBuilder();
        builder.<String, String>stream(args[1])
                .groupBy((tailnum, flight) -> origin(flight))
                .count()
                .toStream()
                // Slow enough to be killed midway.
                .peek((origin, count) -> LockSupport.parkNanos(pause))
                .mapValues(count -> count.toString())
                .to(args[2]);

        var streams = new KafkaStreams(builder.build(), settings(args[0], args[1], args[4]));
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }

    private static Properties settings(String servers, String topic, String folder) {
        var settings = new Properties();
        settings.put("bootstrap.servers", servers);
        settings.put("application.id", topic + "-counter");
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("state.dir", folder);
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        // Writes every count, not only the latest at each commit, so that each can be checked.
        settings.put("statestore.cache.max.bytes", 0);
        // Writes at once, not just before each commit, so that a kill leaves counts to abort.
        settings.put("linger.ms", 0);
        // A new run takes the place of a killed one at once, not after its session's timeout.
        settings.put("group.instance.id", "only");
        return settings;
    }

    private static String origin(String flight) {
        try {
            return JSON.readTree(flight).get("origin").asText();
        } catch (JsonProcessingException e) {
            throw new UncheckedIOException(e);
        }
    }
}
