import java.util.ArrayList;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.FutureTask;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * What `tidelog bench produce --one-at-a-time` does, with Kafka's Java client: each producer has a
 * connection and a partition of its own, and waits for one record before it sends the next.
 *
 * <p>Arguments: the broker's address, the topic, the number of producers, the value's size, and the
 * milliseconds to go on for. It prints a line of JSON. The first record of each producer opens its
 * connection, and is neither timed nor counted.
 */
public final class Waiters {
    private Waiters() {}

    private record Waiter(KafkaProducer<byte[], byte[]> producer, ProducerRecord<byte[], byte[]> record) {
        long sendUntil(long deadline) throws Exception {
            long sent = 0;
            do {
                producer.send(record).get();
                sent++;
            } while (System.nanoTime() < deadline);
            return sent;
        }
    }

    public static void main(String[] args) throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0], "linger.ms", 0);
        var value = new byte[Integer.parseInt(args[3])];
        new Random().nextBytes(value);
        var waiters = new ArrayList<Waiter>();
        for (int index = 0; index < Integer.parseInt(args[2]); index++) {
            var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
            var waiter = new Waiter(producer, new ProducerRecord<>(args[1], index, null, value));
            waiter.sendUntil(System.nanoTime());
            waiters.add(waiter);
        }

        long began = System.nanoTime();
        long deadline = began + Long.parseLong(args[4]) * 1_000_000;
        var tasks = waiters.stream().map(it -> new FutureTask<>(() -> it.sendUntil(deadline))).toList();
        tasks.forEach(task -> new Thread(task).start());
        long records = 0;
        for (var task : tasks) {
            records += task.get();
        }
        double seconds = (System.nanoTime() - began) / 1e9;

        waiters.forEach(it -> it.producer().close());
        System.out.printf("{\"records\": %s, \"seconds\": %s}%n", records, seconds);
    }
}
