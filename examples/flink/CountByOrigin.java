import com.fasterxml.jackson.databind.ObjectMapper;
import java.nio.charset.StandardCharsets;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.kafka.clients.producer.ProducerRecord;

/**
 * Counts flights by origin, and writes each running count to a topic, keyed by the origin.
 *
 * <p>The job fails once on purpose and goes back to its last checkpoint, yet a committed reader
 * sees each count exactly once.
 *
 * <p>Arguments: the broker's Kafka address, the topic of flights, the topic for the counts, and the
 * microseconds to pause after each flight.
 */
public final class CountByOrigin {
    private static final ObjectMapper JSON = new ObjectMapper();

    private CountByOrigin() {}

    public static void main(String[] args) throws Exception {
        String servers = args[0];
        StreamExecutionEnvironment env =
                StreamExecutionEnvironment.createLocalEnvironment(2, localCluster());
        env.enableCheckpointing(1000);
        env.fromSource(flights(servers, args[1]), WatermarkStrategy.noWatermarks(), "flights")
                .filter(new FailOnce(Long.parseLong(args[3])))
                .map(flight -> Tuple2.of(JSON.readTree(flight).get("origin").asText(), 1L))
                .returns(Types.TUPLE(Types.STRING, Types.LONG))
                .keyBy(count -> count.f0, Types.STRING)
                .sum(1)
                .sinkTo(counts(servers, args[2]));
        env.execute("Count flights by origin");
    }

    private static KafkaSource<String> flights(String servers, String topic) {
        return KafkaSource.<String>builder()
                .setBootstrapServers(servers)
                .setTopics(topic)
                // Each checkpoint moves this group's bookmarks, which shows the job's lag.
                .setGroupId(topic + "-counter")
                .setStartingOffsets(OffsetsInitializer.earliest())
                // Without this, the job follows the topic for ever.
                .setBounded(OffsetsInitializer.latest())
                .setValueOnlyDeserializer(new SimpleStringSchema())
                .build();
    }

    private static KafkaSink<Tuple2<String, Long>> counts(String servers, String topic) {
        KafkaRecordSerializationSchema<Tuple2<String, Long>> serializer =
                (count, context, time) ->
                        new ProducerRecord<>(topic, utf8(count.f0), utf8(count.f1));
        return KafkaSink.<Tuple2<String, Long>>builder()
                .setBootstrapServers(servers)
                .setRecordSerializer(serializer)
                .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
                .setTransactionalIdPrefix(topic)
                // Flink asks for an hour. By default Tidelog allows 15 minutes, as Kafka does.
                .setProperty("transaction.timeout.ms", "900000")
                .build();
    }

    private static byte[] utf8(Object value) {
        return value.toString().getBytes(StandardCharsets.UTF_8);
    }

    private static Configuration localCluster() {
        Configuration config = new Configuration();
        config.setString("jobmanager.bind-host", "127.0.0.1");
        config.setString("taskmanager.bind-host", "127.0.0.1");
        config.setString("rest.bind-address", "127.0.0.1");
        // Any failure but the planned one ends the job.
        config.setString("restart-strategy.type", "fixed-delay");
        config.setString("restart-strategy.fixed-delay.attempts", "1");
        return config;
    }
}
