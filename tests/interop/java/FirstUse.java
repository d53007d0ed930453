import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** A newcomer's first program, with every setting at its default. It prints what it receives. */
public final class FirstUse {
    private FirstUse() {}

    public static void main(String[] args) throws Exception {
        Map<String, Object> producing = Map.of("bootstrap.servers", "localhost:9092");
        Map<String, Object> consuming =
                Map.of("bootstrap.servers", "localhost:9092", "group.id", "newcomers");
        var out = new StringSerializer();
        var in = new StringDeserializer();
        try (var producer = new KafkaProducer<>(producing, out, out);
                var consumer = new KafkaConsumer<>(consuming, in, in)) {
            producer.send(new ProducerRecord<>("greetings", "too early")).get();
            consumer.subscribe(List.of("greetings"));
            // By default a new group starts at the end, so it sees only what is sent later.
            ConsumerRecords<String, String> records;
            while ((records = consumer.poll(Duration.ofMillis(200))).isEmpty()) {
                producer.send(new ProducerRecord<>("greetings", "hello")).get();
            }
            System.out.println(records.iterator().next().value());
        }
    }
}
