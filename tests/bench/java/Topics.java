import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Makes, fills, counts and deletes topics. A topic has the broker's default number of copies.
 *
 * <p>Arguments: the broker's address, the topic, and then one of {@code create PARTITIONS
 * [NAME=VALUE]...}, {@code fill PARTITIONS}, {@code count PARTITIONS} and {@code delete}.
 */
public final class Topics {
    private static final int ATTEMPTS = 500;

    private Topics() {}

    public static void main(String[] args) throws Exception {
        String topic = args[1];
        try (var admin = Admin.create(Map.<String, Object>of("bootstrap.servers", args[0]))) {
            switch (args[2]) {
                case "create" -> create(
                        admin, topic, Integer.parseInt(args[3]), List.of(args).subList(4, args.length));
                case "fill" -> fill(args[0], topic, Integer.parseInt(args[3]));
                case "count" -> System.out.println(count(admin, topic, Integer.parseInt(args[3])));
                case "delete" -> admin.deleteTopics(List.of(topic)).all().get();
                default -> throw new IllegalArgumentException("there is no verb " + args[2]);
            }
        }
    }

    /** Returns once every partition is served, so that no measurement begins with a retry. */
    private static void create(Admin admin, String topic, int partitions, List<String> settings)
            throws Exception {
        var configs = new HashMap<String, String>();
        settings.stream().map(it -> it.split("=", 2)).forEach(it -> configs.put(it[0], it[1]));
        var wanted = new NewTopic(topic, Optional.of(partitions), Optional.empty()).configs(configs);
        admin.createTopics(List.of(wanted)).all().get();
        for (int attempt = 1; ; attempt++) {
            try {
                count(admin, topic, partitions);
                return;
            } catch (ExecutionException error) {
                if (attempt == ATTEMPTS || !(error.getCause() instanceof UnknownTopicOrPartitionException)) {
                    throw error;
                }
                Thread.sleep(20);
            }
        }
    }

    /** Stores one record of 100 bytes in each partition. */
    private static void fill(String address, String topic, int partitions) throws Exception {
        var text = new StringSerializer();
        try (var producer = new KafkaProducer<>(Map.of("bootstrap.servers", address), text, text)) {
            var answers = new ArrayList<Future<?>>();
            for (int partition = 0; partition < partitions; partition++) {
                answers.add(producer.send(new ProducerRecord<>(topic, partition, null, "x".repeat(100))));
            }
            for (Future<?> answer : answers) {
                answer.get();
            }
        }
    }

    private static long count(Admin admin, String topic, int partitions) throws Exception {
        var wanted = new HashMap<TopicPartition, OffsetSpec>();
        for (int partition = 0; partition < partitions; partition++) {
            wanted.put(new TopicPartition(topic, partition), OffsetSpec.latest());
        }
        return admin.listOffsets(wanted).all().get().values().stream().mapToLong(it -> it.offset()).sum();
    }
}
