import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.FutureTask;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * What `tidelog bench commit` does, with Kafka's Java client: one-record transactions, one after
 * another. Each producer prints a line of JSON with that command's fields.
 *
 * <p>Arguments: the broker's address, the topic, the number of producers, the value's size, and the
 * milliseconds to go on for. The first transaction of each producer is not timed.
 */
public final class Commits {
    private Commits() {}

    public static void main(String[] args) throws Exception {
        var record = new ProducerRecord<byte[], byte[]>(args[1], new byte[Integer.parseInt(args[3])]);
        var tasks = new ArrayList<FutureTask<String>>();
        for (int index = 0; index < Integer.parseInt(args[2]); index++) {
            String id = "trial-" + index;
            var task = new FutureTask<>(() -> {
                try (var producer = connect(args[0], id)) {
                    measure(producer, record, 0);
                    return measure(producer, record, Long.parseLong(args[4]));
                }
            });
            new Thread(task).start();
            tasks.add(task);
        }
        for (var task : tasks) {
            System.out.println(task.get());
        }
    }

    private static KafkaProducer<byte[], byte[]> connect(String address, String id) {
        Map<String, Object> settings =
                Map.of("bootstrap.servers", address, "transactional.id", id, "linger.ms", 0);
        var bytes = new ByteArraySerializer();
        var producer = new KafkaProducer<>(settings, bytes, bytes);
        producer.initTransactions();
        return producer;
    }

    private static String measure(
            KafkaProducer<byte[], byte[]> producer, ProducerRecord<byte[], byte[]> record, long millis)
            throws Exception {
        List<Long> whole = new ArrayList<>();
        List<Long> commit = new ArrayList<>();
        long deadline = System.nanoTime() + millis * 1_000_000;
        do {
            long began = System.nanoTime();
            producer.beginTransaction();
            producer.send(record).get();
            long acknowledged = System.nanoTime();
            producer.commitTransaction();
            long committed = System.nanoTime();
            whole.add(committed - began);
            commit.add(committed - acknowledged);
        } while (System.nanoTime() < deadline);
        return String.format(
                "{\"records\": %s, \"p50_us\": %s, \"p99_us\": %s, \"commit_p50_us\": %s, \"commit_p99_us\": %s}",
                whole.size(), micros(whole, 50), micros(whole, 99), micros(commit, 50), micros(commit, 99));
    }

    private static double micros(List<Long> nanos, int percentile) {
        nanos.sort(null);
        return nanos.get(nanos.size() * percentile / 100) / 1e3;
    }
}
