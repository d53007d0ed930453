import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.AbortTransactionSpec;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.GroupListing;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;

/** The operations of the admin client. */
final class Administration {
    private Administration() {}

    static Object perform(JsonNode request) throws Exception {
        try (Admin admin = Admin.create(Driver.settings(request))) {
            String op = request.path("op").asText();
            if (op.contains("transaction") || op.contains("producer")) {
                return onTransactions(admin, request);
            }
            return op.contains("group") ? onGroups(admin, request) : onTopics(admin, request);
        }
    }

    private static Object onTopics(Admin admin, JsonNode request) throws Exception {
        String topic = request.path("topic").asText();
        int partitions = request.path("partitions").asInt();
        var first = new TopicPartition(topic, 0);
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
        var settings = new HashMap<String, String>();
        for (var setting : request.path("settings").properties()) {
            settings.put(setting.getKey(), setting.getValue().asText());
        }
        switch (request.path("op").asText()) {
            case "create_topic":
                var created = new NewTopic(topic, partitions, (short) 1).configs(settings);
                return admin.createTopics(List.of(created)).all().get();
            case "list_topics":
                return admin.listTopics().names().get();
            case "count_partitions":
                var described = admin.describeTopics(List.of(topic)).allTopicNames().get();
                return described.get(topic).partitions().size();
            case "add_partitions":
                var total = NewPartitions.increaseTo(partitions);
                return admin.createPartitions(Map.of(topic, total)).all().get();
            case "describe_settings":
                var config = admin.describeConfigs(List.of(resource)).all().get().get(resource);
                config.entries().forEach(it -> settings.put(it.name(), it.value()));
                return settings;
            case "alter_settings":
                var changes = new ArrayList<AlterConfigOp>();
                for (var setting : settings.entrySet()) {
                    var entry = new ConfigEntry(setting.getKey(), setting.getValue());
                    changes.add(new AlterConfigOp(entry, AlterConfigOp.OpType.SET));
                }
                return admin.incrementalAlterConfigs(Map.of(resource, changes)).all().get();
            case "offset_at":
                var time = OffsetSpec.forTimestamp(request.path("time").asLong());
                return admin.listOffsets(Map.of(first, time)).partitionResult(first).get().offset();
            case "delete_records":
                var before = RecordsToDelete.beforeOffset(request.path("offset").asLong());
                return admin.deleteRecords(Map.of(first, before)).all().get();
            case "delete_topic":
                return admin.deleteTopics(List.of(topic)).all().get();
            default:
                throw new IllegalArgumentException(request.toString());
        }
    }

    private static Object onGroups(Admin admin, JsonNode request) throws Exception {
        String group = request.path("group").asText();
        var found = new HashMap<Object, Object>();
        switch (request.path("op").asText()) {
            case "list_groups":
                return admin.listGroups().all().get().stream().map(GroupListing::groupId).toList();
            case "describe_group":
                var described = admin.describeConsumerGroups(List.of(group)).all().get().get(group);
                for (var member : described.members()) {
                    var held = member.assignment().topicPartitions().stream();
                    found.put(member.clientId(), held.map(TopicPartition::partition).toList());
                }
                return found;
            case "group_offsets":
                var offsets = admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata();
                offsets.get().forEach((at, it) -> found.put(at.partition(), it.offset()));
                return found;
            case "delete_group":
                return admin.deleteConsumerGroups(List.of(group)).all().get();
            default:
                throw new IllegalArgumentException(request.toString());
        }
    }

    /** These are this driver's own: the tests try no other library's. */
    private static Object onTransactions(Admin admin, JsonNode request) throws Exception {
        String id = request.path("id").asText();
        var first = new TopicPartition(request.path("topic").asText(), 0);
        var found = new HashMap<Object, Object>();
        switch (request.path("op").asText()) {
            case "list_transactions":
                for (var listed : admin.listTransactions().all().get()) {
                    found.put(listed.transactionalId(), listed.state().toString());
                }
                return found;
            case "describe_transaction":
                var described = admin.describeTransactions(List.of(id)).description(id).get();
                var partitions = described.topicPartitions().stream().map(Object::toString);
                return Map.of(
                        "producer_id", described.producerId(),
                        "epoch", described.producerEpoch(),
                        "timeout", described.transactionTimeoutMs(),
                        "partitions", partitions.sorted().toList());
            case "describe_producers":
                var producers = admin.describeProducers(List.of(first)).partitionResult(first);
                for (var it : producers.get().activeProducers()) {
                    found.put(it.producerId(), it.currentTransactionStartOffset().orElse(-1));
                }
                return found;
            case "abort_transaction":
                long producerId = request.path("producer_id").asLong();
                short epoch = request.path("epoch").shortValue();
                var open = new AbortTransactionSpec(first, producerId, epoch, 0);
                return admin.abortTransaction(open).all().get();
            case "fence_producer":
                return admin.fenceProducers(List.of(id)).all().get();
            default:
                throw new IllegalArgumentException(request.toString());
        }
    }
}
