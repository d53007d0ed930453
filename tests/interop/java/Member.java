import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.serialization.StringDeserializer;

/** A group's member, which polls and commits on a thread of its own. */
final class Member implements ConsumerRebalanceListener {
    private static final Map<String, String> ASSIGNORS =
            Map.of(
                    "eager", "org.apache.kafka.clients.consumer.RangeAssignor",
                    "cooperative", "org.apache.kafka.clients.consumer.CooperativeStickyAssignor");

    private final List<Integer> assigned = new CopyOnWriteArrayList<>();
    private final List<Integer> revoked = new CopyOnWriteArrayList<>();
    private final List<String> values = new CopyOnWriteArrayList<>();
    private final FutureTask<Void> task;
    private volatile boolean leaving;

    private Member(JsonNode request) {
        task = new FutureTask<>(() -> consume(request), null);
    }

    static Member join(JsonNode request) {
        var member = new Member(request);
        new Thread(member.task).start();
        return member;
    }

    Map<String, Object> history() throws ExecutionException, InterruptedException {
        if (task.isDone()) {
            task.get();
        }
        return Map.of("assigned", assigned, "revoked", revoked, "values", values);
    }

    void leave() throws ExecutionException, InterruptedException {
        leaving = true;
        task.get();
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        partitions.forEach(it -> assigned.add(it.partition()));
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        partitions.forEach(it -> revoked.add(it.partition()));
    }

    private void consume(JsonNode request) {
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(settings(request), text, text)) {
            consumer.subscribe(List.of(request.path("topic").asText()), this);
            boolean isCommitted = true;
            while (!leaving) {
                var records = consumer.poll(Duration.ofMillis(50));
                records.forEach(it -> values.add(it.value()));
                if (!records.isEmpty() || !isCommitted) {
                    isCommitted = commit(consumer);
                }
            }
        }
    }

    /** A cooperative member reads on during a rebalance, but cannot commit until it is over. */
    private static boolean commit(KafkaConsumer<String, String> consumer) {
        try {
            consumer.commitSync();
            return true;
        } catch (RebalanceInProgressException e) {
            return false;
        }
    }

    private static Map<String, Object> settings(JsonNode request) {
        var settings = Driver.settings(request);
        settings.put("group.id", request.path("group").asText());
        settings.put("client.id", request.path("member").asText());
        settings.put("auto.offset.reset", "earliest");
        settings.put("enable.auto.commit", false);
        settings.put("fetch.max.wait.ms", 50);
        if (request.path("static").asBoolean()) {
            settings.put("group.instance.id", request.path("member").asText());
        }
        String protocol = request.path("protocol").asText();
        if (protocol.equals("consumer")) {
            settings.put("group.protocol", protocol);
        } else {
            settings.put("partition.assignment.strategy", ASSIGNORS.get(protocol));
            settings.put("heartbeat.interval.ms", 100);
        }
        return settings;
    }
}
