import com.fasterxml.jackson.core.json.JsonReadFeature;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.json.JsonMapper;
import java.lang.reflect.*;
import java.nio.ByteBuffer;
import java.util.*;
import java.util.function.Function;
import org.apache.kafka.clients.consumer.ConsumerPartitionAssignor.Subscription;
import org.apache.kafka.clients.consumer.internals.ConsumerProtocol;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.message.ApiMessageType;
import org.apache.kafka.common.protocol.ApiMessage;
import org.apache.kafka.common.protocol.types.Schema;

/**
 * Fills Kafka's message classes from JSON. A topic id is written as the topic's name, bytes as text
 * or as {subscription: [topics]}, and records as {@link Batches} says.
 */
record Requests(short version, Function<String, Uuid> topicIds) {
    private static final JsonMapper JSON = JsonMapper.builder()
            .enable(JsonReadFeature.ALLOW_UNQUOTED_FIELD_NAMES, JsonReadFeature.ALLOW_SINGLE_QUOTES)
            .enable(JsonReadFeature.ALLOW_TRAILING_COMMA)
            .build();

    ApiMessage build(ApiMessageType api, String json) throws Exception {
        return (ApiMessage) structure(api.newRequest().getClass(), JSON.readTree(json));
    }

    private Object structure(Class<?> type, JsonNode json) throws Exception {
        Object message = type.getConstructor().newInstance();
        Schema[] schemas = (Schema[]) type.getField("SCHEMAS").get(null);
        Schema schema = schemas[Math.min(version, schemas.length - 1)];
        for (var given : json.properties()) {
            Field field = type.getDeclaredField(given.getKey());
            if (schema.get(given.getKey().replaceAll("([A-Z])", "_$1").toLowerCase()) != null) {
                field.setAccessible(true);
                field.set(message, value(field.getGenericType(), given.getValue()));
            }
        }
        return message;
    }

    private Object value(Type type, JsonNode json) throws Exception {
        if (json.isNull()) {
            return null;
        }
        if (type instanceof ParameterizedType list) {
            return fill(new ArrayList<>(), list, json);
        }
        Class<?> plain = (Class<?>) type;
        if (Collection.class.isAssignableFrom(plain)) {
            @SuppressWarnings("unchecked")
            var keyed = (Collection<Object>) plain.getConstructor().newInstance();
            return fill(keyed, (ParameterizedType) plain.getGenericSuperclass(), json);
        }
        return switch (plain.getSimpleName()) {
            case "boolean" -> json.asBoolean();
            case "byte" -> Byte.valueOf(json.asText());
            case "short" -> Short.valueOf(json.asText());
            case "int", "Integer" -> Integer.valueOf(json.asText());
            case "long", "Long" -> Long.valueOf(json.asText());
            case "String" -> json.has("length") ? "x".repeat(json.get("length").asInt()) : json.asText();
            case "Uuid" -> topicIds.apply(json.asText());
            case "byte[]" -> bytes(json);
            case "BaseRecords" -> Batches.build(json);
            default -> structure(plain, json);
        };
    }

    private Object fill(Collection<Object> items, ParameterizedType type, JsonNode json) throws Exception {
        for (JsonNode item : json) {
            items.add(value(type.getActualTypeArguments()[0], item));
        }
        return items;
    }

    private static byte[] bytes(JsonNode json) {
        if (json.isTextual()) {
            return json.asText().getBytes();
        }
        List<String> topics = new ArrayList<>();
        json.get("subscription").forEach(it -> topics.add(it.asText()));
        ByteBuffer buffer = ConsumerProtocol.serializeSubscription(new Subscription(topics));
        return Arrays.copyOf(buffer.array(), buffer.limit());
    }
}
