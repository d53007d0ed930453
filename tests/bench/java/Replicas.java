import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.TopicDescription;
import org.apache.kafka.common.ElectionType;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.TopicPartitionInfo;

/**
 * Tells which node of a cluster does what, and waits for the cluster to recover.
 *
 * <p>Arguments: the nodes' addresses, and then one of {@code controller}, {@code leaders TOPIC},
 * {@code await-in-sync COPIES} and {@code return-leaders}. A node is printed as its host.
 */
public final class Replicas {
    private static final long POLL_MILLIS = 250;
    private static final int ATTEMPTS = 720;

    private Replicas() {}

    public static void main(String[] args) throws Exception {
        try (var admin = Admin.create(Map.<String, Object>of("bootstrap.servers", args[0]))) {
            switch (args[1]) {
                case "controller" -> System.out.println(controller(admin));
                case "leaders" -> System.out.println(String.join(" ", leaders(admin, args[2])));
                case "await-in-sync" -> awaitInSync(admin, Integer.parseInt(args[2]));
                case "return-leaders" -> returnLeaders(admin);
                default -> throw new IllegalArgumentException("there is no verb " + args[1]);
            }
        }
    }

    /** Asks the quorum, since the controller that Kafka's metadata names is a random broker. */
    private static String controller(Admin admin) throws Exception {
        int id = admin.describeMetadataQuorum().quorumInfo().get().leaderId();
        var nodes = admin.describeCluster().nodes().get();
        return nodes.stream().filter(it -> it.id() == id).findAny().orElseThrow().host();
    }

    private static List<String> leaders(Admin admin, String topic) throws Exception {
        var described = admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic);
        return described.partitions().stream().map(it -> it.leader().host()).toList();
    }

    private static void awaitInSync(Admin admin, int copies) throws Exception {
        for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
            if (partitions(admin).values().stream().allMatch(it -> it.isr().size() == copies)) {
                return;
            }
            Thread.sleep(POLL_MILLIS);
        }
        throw new IllegalStateException("some copies are still out of sync");
    }

    /** Kafka would do this by itself only every five minutes. */
    private static void returnLeaders(Admin admin) throws Exception {
        for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
            Set<TopicPartition> displaced = new HashSet<>();
            partitions(admin).forEach((name, it) -> {
                if (it.leader() == null || it.leader().id() != it.replicas().get(0).id()) {
                    displaced.add(name);
                }
            });
            if (displaced.isEmpty()) {
                return;
            }
            // A partition whose election fails is asked for again.
            admin.electLeaders(ElectionType.PREFERRED, displaced).partitions().get();
            Thread.sleep(POLL_MILLIS);
        }
        throw new IllegalStateException("some partitions are still not led by their preferred leaders");
    }

    private static Map<TopicPartition, TopicPartitionInfo> partitions(Admin admin) throws Exception {
        var partitions = new HashMap<TopicPartition, TopicPartitionInfo>();
        var names = admin.listTopics().names().get();
        for (TopicDescription topic : admin.describeTopics(names).allTopicNames().get().values()) {
            topic.partitions().forEach(it -> partitions.put(new TopicPartition(topic.name(), it.partition()), it));
        }
        return partitions;
    }
}
