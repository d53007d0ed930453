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
            case "open_reader", "seek", "poll", "close_reader":
                return Readers.perform(request);
            case "relay":
                return Transactions.relay(request);
            case "tool":
                return Tool.run(request);
            default:
                return Administration.perform(request);
        }
    }

    /** The settings that every client starts from. */
    static Map<String, Object> settings(JsonNode request) {
        Map<String, Object> settings = security(request.path("login"));
        settings.put("bootstrap.servers", request.path("broker").asText());
        return settings;
    }

    static Map<String, Object> security(JsonNode login) {
        var settings = new HashMap<String, Object>();
        if (!login.isObject()) {
            return settings;
        }
        settings.put("ssl.truststore.type", "PEM");
        settings.put("ssl.truststore.location", login.path("ca").asText());
        if (login.has("identity")) {
            settings.put("security.protocol", "SSL");
            settings.put("ssl.keystore.type", "PEM");
            settings.put("ssl.keystore.location", login.path("identity").asText());
            return settings;
        }
        String mechanism = login.path("mechanism").asText();
        String module = mechanism.equals("PLAIN") ? "plain.Plain" : "scram.Scram";
        settings.put("security.protocol", "SASL_SSL");
        settings.put("sasl.mechanism", mechanism);
        settings.put(
                "sasl.jaas.config",
                "org.apache.kafka.common.security.%sLoginModule required username=%s password=%s;"
                        .formatted(module, login.path("user"), login.path("password")));
        return settings;
    }
}
