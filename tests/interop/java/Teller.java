import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * A teller of the bank that bank.py describes. The arguments are the broker's address and an id.
 *
 * <p>Losing its partitions is the only failure that it expects. Any other ends it, and so the test:
 * an open transaction must outlive the broker.
 */
public final class Teller {
    private Teller() {}

    public static void main(String[] args) {
        Map<String, Object> common =
                Map.of("bootstrap.servers", args[0], "reconnect.backoff.max.ms", 200);
        var producing = new HashMap<>(common);
        producing.put("transactional.id", args[1]);
        var consuming = new HashMap<>(common);
        consuming.put("group.id", "tellers");
        consuming.put("group.instance.id", args[1]);
        consuming.put("isolation.level", "read_committed");
        consuming.put("auto.offset.reset", "earliest");
        consuming.put("enable.auto.commit", false);
        // About as long as a restart, so that the partitions sometimes move and sometimes wait.
        consuming.put("session.timeout.ms", 3000);
        consuming.put("heartbeat.interval.ms", 200);

        var out = new StringSerializer();
        var in = new StringDeserializer();
        try (var producer = new KafkaProducer<>(producing, out, out);
                var consumer = new KafkaConsumer<>(consuming, in, in)) {
            producer.initTransactions();
            consumer.subscribe(List.of("transfers"));
            while (true) {
                var transfers = consumer.poll(Duration.ofSeconds(1));
                if (!transfers.isEmpty()) {
                    transact(producer, consumer, transfers);
                }
            }
        }
    }

    private static void transact(
            KafkaProducer<String, String> producer,
            KafkaConsumer<String, String> consumer,
            ConsumerRecords<String, String> transfers) {
        producer.beginTransaction();
        try {
            transfers.forEach(it -> post(producer, it));
            producer.sendOffsetsToTransaction(transfers.nextOffsets(), consumer.groupMetadata());
            producer.commitTransaction();
        } catch (CommitFailedException rebalanced) {
            producer.abortTransaction();
            for (var partition : transfers.partitions()) {
                consumer.seek(partition, transfers.records(partition).get(0).offset());
            }
        }
    }

    private static void post(
            KafkaProducer<String, String> producer, ConsumerRecord<String, String> transfer) {
        String[] words = transfer.value().split(" ");
        String entry = words[2] + " " + transfer.partition() + "/" + transfer.offset();
        producer.send(new ProducerRecord<>("entries", words[0], "-" + entry));
        producer.send(new ProducerRecord<>("entries", words[1], "+" + entry));
    }
}
