import java.lang.reflect.Field;
import java.lang.reflect.Modifier;
import java.nio.charset.StandardCharsets;
import java.util.*;
import java.util.regex.Pattern;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.protocol.Errors;
import org.apache.kafka.common.protocol.Message;
import org.apache.kafka.common.record.internal.MemoryRecords;

/**
 * Turns a reply into a tree of maps with text at the leaves, and masks what must differ between two
 * brokers. An array's items go by what names them, so that their order does not count.
 *
 * @param names what the case calls each id and name that it has learnt
 */
record Replies(Map<String, String> names) {
    /** Begins the name of each topic and group that a case makes. */
    static final String PREFIX = "compare-";

    private static final Set<String> NOT_ON_THE_WIRE = Set.of("next", "prev", "_unknownTaggedFields");
    private static final Set<String> ONLY_IF_PRESENT =
            Set.of("clusterId", "port", "logDir", "totalBytes", "usableBytes", "partitionSize", "producerId",
                    "leaderEpoch", "committedLeaderEpoch", "groupEpoch", "assignmentEpoch", "finalizedFeaturesEpoch");
    private static final Set<String> ONLY_IF_POSITIVE = Set.of("memberEpoch", "sessionId");
    private static final List<String> NAMING = List.of(
            "name", "topic", "topicName", "topicId", "resourceName", "groupId", "memberId", "key",
            "transactionalId", "firstOffset",
            "partitionIndex", "partition", "index", "apiKey");
    private static final Pattern NOTHING = Pattern.compile("|null|-1|" + Uuid.ZERO_UUID);

    /** Values are saved from a tree that is not masked. */
    Object tree(String field, Object value, boolean masks) throws ReflectiveOperationException {
        if (value instanceof Message) {
            Map<String, Object> fields = new LinkedHashMap<>();
            for (Field each : value.getClass().getDeclaredFields()) {
                if (!Modifier.isStatic(each.getModifiers()) && !NOT_ON_THE_WIRE.contains(each.getName())) {
                    each.setAccessible(true);
                    fields.put(each.getName(), tree(each.getName(), each.get(value), masks));
                }
            }
            return fields;
        }
        if (value instanceof Collection<?> items) {
            return array(field, items, masks);
        }
        if (value instanceof MemoryRecords records) {
            return Batches.describe(records);
        }
        String text = value instanceof byte[] bytes
                ? new String(bytes, StandardCharsets.ISO_8859_1).replaceAll("[^ -~]", "~")
                : String.valueOf(value);
        return masks ? mask(field, value, text) : text;
    }

    private Object array(String field, Collection<?> items, boolean masks) throws ReflectiveOperationException {
        Map<String, Object> named = new TreeMap<>();
        List<String> plain = new ArrayList<>();
        for (Object item : items) {
            Object tree = tree(field, item, masks);
            if (!(tree instanceof Map<?, ?> fields)) {
                plain.add((String) tree);
                continue;
            }
            String name = NAMING.stream()
                    .map(it -> String.valueOf(fields.get(it)))
                    .filter(NOTHING.asMatchPredicate().negate())
                    .findFirst()
                    .orElse("");
            // Other cases' topics, groups and ids, and Kafka's own topics, depend on what ran before.
            boolean isInternal = name.startsWith("__") && !name.equals("__cluster_metadata");
            if (masks && (name.startsWith(PREFIX) || isInternal)) {
                continue;
            }
            while (named.containsKey("[" + name + "]")) {
                name += "+";
            }
            named.put("[" + name + "]", tree);
        }
        plain.sort(null);
        return plain.isEmpty() ? named : plain.toString();
    }

    private String mask(String field, Object value, String text) {
        if (field.endsWith("rrorCode")) {
            return Errors.forCode((Short) value).name();
        }
        if (field.endsWith("rrorMessage")) {
            return "<text>";
        }
        if (NOTHING.matcher(text).matches()) {
            return text;
        }
        if (ONLY_IF_PRESENT.contains(field) || ONLY_IF_POSITIVE.contains(field) && (Integer) value > 0) {
            return "<some>";
        }
        if (value instanceof Long number) {
            return time(number);
        }
        if (value instanceof Number) {
            return text;
        }
        for (var name : names.entrySet()) {
            text = text.replace(name.getKey(), name.getValue());
        }
        // Kafka makes up member ids that are at least as long as a UUID.
        boolean isId = value instanceof Uuid || field.equals("memberId") && text.length() >= 22;
        return isId && text.equals(value.toString()) ? "<id>" : text;
    }

    static String time(long time) {
        return Math.abs(time - System.currentTimeMillis()) < 3_600_000 ? "<now>" : "" + time;
    }

    static String path(String parent, String key) {
        return parent.isEmpty() || key.startsWith("[") ? parent + key : parent + "." + key;
    }

    /** Each leaf as PATH=VALUE. */
    static List<String> leaves(String path, Object tree) {
        if (!(tree instanceof Map<?, ?> map) || map.isEmpty()) {
            return List.of(path + "=" + tree);
        }
        List<String> all = new ArrayList<>();
        map.forEach((key, value) -> all.addAll(leaves(path(path, (String) key), value)));
        return all;
    }

    static Pattern glob(String text) {
        return Pattern.compile(Pattern.quote(text).replace("*", "\\E.*\\Q"));
    }
}
