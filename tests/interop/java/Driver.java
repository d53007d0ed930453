import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.common.errors.ApiException;
import org.apache.kafka.common.protocol.Errors;

/** Apache Kafka's Java client, behind the protocol that driver.py describes. */
public final class Driver {
    private static final Map<String, Member> MEMBERS = new HashMap<>();

    private Driver() {}

    public static void main(String[] args) throws IOException {
        var json = new ObjectMapper();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            System.out.writeBytes(json.writeValueAsBytes(reply(json.readTree(line))));
            System.out.println();
        }
        System.exit(0);
    }

    private static Map<String, Object> reply(JsonNode request) {
        try {
            return Collections.singletonMap("ok", perform(request));
        } catch (Exception e) {
            e.printStackTrace();
            Throwable cause = e;
            while (!(cause instanceof ApiException) && cause.getCause() != null) {
                cause = cause.getCause();
            }
            return Map.of("error", cause.toString(), "code", Errors.forException(cause).code());
        }
    }

    private static Object perform(JsonNode request) throws Exception {
        String member = request.path("member").asText();
        switch (request.path("op").asText()) {
            case "produce":
                return Records.produce(request);
            case "read":
                return Records.read(request);
            case "join":
                MEMBERS.put(member, Member.join(request));
                return null;
            case "history":
                return MEMBERS.get(member).history();
            case "leave":
                MEMBERS.remove(member).leave();
                return null;
            case "txn_init", "txn_begin", "txn_send", "txn_end", "txn_close":
                Transactions.perform(request);
                return null;
            case "relay":
                return Transactions.relay(request);
            default:
                return Administration.perform(request);
        }
    }

    /** The settings that every client starts from. */
    static Map<String, Object> settings(JsonNode request) {
        return new HashMap<>(Map.of("bootstrap.servers", request.path("broker").asText()));
    }
}
