import java.io.*;
import java.net.*;
import java.nio.ByteBuffer;
import java.util.*;
import java.util.concurrent.Callable;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.message.*;
import org.apache.kafka.common.protocol.*;
import org.apache.kafka.common.requests.RequestUtils;
import org.apache.kafka.common.utils.Utils;

/** One broker during one case: the connections to it, and the ids that it has given. */
final class Peer implements AutoCloseable {
    /** A reply as a masked tree, and the conditions of its step that it does not meet. */
    record Answer(ApiMessageType api, Object tree, List<String> unmet) {}

    private record Sent(ApiMessageType api, short version, int correlationId) {}

    private record Connection(Socket socket, Deque<Sent> unanswered) {}

    private static final int PATIENCE_MS = 60_000;
    private static final String ASIDE = "aside";
    private static final Set<String> CHANGE_METADATA =
            Set.of("CreateTopics", "DeleteTopics", "CreatePartitions", "AlterConfigs", "IncrementalAlterConfigs");
    private static int counter;

    private final int port;
    private final Map<String, Connection> connections = new HashMap<>();
    private final Map<String, String> variables = new HashMap<>();
    private final Map<String, Uuid> topicIds = new HashMap<>();
    private final Map<String, String> names = new TreeMap<>(Comparator.reverseOrder());

    Peer(int port, String uniqueName) {
        this.port = port;
        variables.put("t", uniqueName);
        variables.put("now", "" + System.currentTimeMillis());
        names.put(uniqueName, "$t");
    }

    /** Gives null if the reply is left for later. */
    Answer run(Script.Step step, short version) throws Exception {
        long deadline = System.currentTimeMillis() + PATIENCE_MS;
        String on = step.one("on").orElse("main");
        while (true) {
            if (!step.api().equals("receive")) {
                send(on, api(step.api()), version, substitute(step.body()));
            }
            if (step.one("later").isPresent()) {
                return null;
            }
            ApiMessageType api = connections.get(on).unanswered.element().api;
            Object reply = receive(on);
            for (String clause : step.all("save")) {
                save(clause, reply);
            }
            Object tree = new Replies(names).tree("", reply, true);
            List<String> unmet = unmet(step.all("until"), tree);
            if (unmet.isEmpty() || System.currentTimeMillis() > deadline) {
                unmet.addAll(unmet(step.all("expect"), tree));
                return new Answer(api, tree, unmet);
            }
            Thread.sleep(50);
        }
    }

    /**
     * Kafka's controller answers before its broker has heard. The broker applies changes in order,
     * so when a second marker shows, it has finished with everything before the first.
     */
    void settle(Script.Step step) throws Exception {
        for (int i = 0; i < 2 && CHANGE_METADATA.contains(step.api()); i++) {
            String marker = "" + (1_000_000 + counter++);
            ask("IncrementalAlterConfigs", 1, """
                    {resources: [{resourceType: 2, resourceName: 'compare-marker',
                      configs: [{name: 'retention.ms', value: '%s'}]}]}""".formatted(marker));
            await("Kafka's broker to catch up", () -> ask("DescribeConfigs", 4, """
                    {resources: [{resourceType: 2, resourceName: 'compare-marker',
                      configurationKeys: ['retention.ms']}]}""").toString().contains(marker));
        }
    }

    /** Waits for the broker to serve all that the cases need, and gives what it advertises. */
    ApiVersionsResponseData start() throws Exception {
        await("port " + port, () -> {
            try {
                return ask("InitProducerId", 4, "{transactionalId: null}") instanceof InitProducerIdResponseData it
                        && it.errorCode() == 0;
            } catch (ConnectException notYet) {
                return false;
            }
        });
        ask("CreateTopics", 7, "{topics: [{name: 'compare-marker', numPartitions: 1, replicationFactor: 1}]}");
        await("the group coordinator", () -> {
            ask("FindCoordinator", 3, "{key: 'any'}");
            return ((OffsetFetchResponseData) ask("OffsetFetch", 7, "{groupId: 'any'}")).errorCode() == 0;
        });
        await("the transaction coordinator", () -> {
            ask("FindCoordinator", 3, "{key: 'any', keyType: 1}");
            String request = "{transactionalId: 'compare-any', transactionTimeoutMs: 60000}";
            return ((InitProducerIdResponseData) ask("InitProducerId", 4, request)).errorCode() == 0;
        });
        return (ApiVersionsResponseData) ask("ApiVersions", 0, "{}");
    }

    static ApiMessageType api(String name) {
        return Arrays.stream(ApiMessageType.values())
                .filter(it -> it.name.equals(name))
                .findFirst()
                .orElseThrow(() -> new IllegalArgumentException("no API or abbreviation is named " + name));
    }

    private static void await(String what, Callable<Boolean> condition) throws Exception {
        long deadline = System.currentTimeMillis() + 3 * PATIENCE_MS;
        while (!condition.call()) {
            if (System.currentTimeMillis() > deadline) {
                throw new IOException("gave up waiting for " + what);
            }
            Thread.sleep(5);
        }
    }

    private static List<String> unmet(List<String> conditions, Object tree) {
        List<String> leaves = Replies.leaves("", tree);
        var unmet = new ArrayList<>(conditions);
        unmet.removeIf(it -> leaves.stream().anyMatch(Replies.glob("*" + it).asMatchPredicate()));
        return unmet;
    }

    private void save(String clause, Object reply) throws Exception {
        String[] parts = clause.split("=", 2);
        if (parts[1].equals("settings")) {
            variables.put(parts[0], ((DescribeConfigsResponseData) reply).results().get(0).configs().stream()
                    .map(it -> "{name: '%s', value: '%s'}".formatted(it.name(), it.value()))
                    .collect(Collectors.joining(", ")));
            return;
        }
        String leaf = Replies.leaves("", new Replies(Map.of()).tree("", reply, false)).stream()
                .filter(Replies.glob("*" + parts[1] + "=*").asMatchPredicate())
                .findFirst()
                .orElseThrow(() -> new IOException("no " + parts[1] + " in " + reply));
        String value = leaf.substring(leaf.indexOf('=') + 1);
        variables.put(parts[0], value);
        if (!value.matches("-?\\d*|null")) {
            names.put(value, "$" + parts[0]);
        }
    }

    private String substitute(String text) {
        return Pattern.compile("\\$([a-z]+)").matcher(text).replaceAll(it ->
                Matcher.quoteReplacement(Objects.requireNonNull(variables.get(it.group(1)), it.group())));
    }

    /** A topic keeps the id that it had when first asked about. A missing one is given any. */
    private Uuid topicId(String topic) {
        return topicIds.computeIfAbsent(topic, name -> {
            try {
                String request = "{topics: [{name: '%s'}], allowAutoTopicCreation: false}".formatted(name);
                Uuid id = ((MetadataResponseData) ask("Metadata", 12, request)).topics().find(name).topicId();
                id = id.equals(Uuid.ZERO_UUID) ? Uuid.randomUuid() : id;
                names.put(id.toString(), name.replace(variables.get("t"), "$t"));
                return id;
            } catch (Exception error) {
                throw new IllegalStateException(error);
            }
        });
    }

    private Object ask(String api, int version, String json) throws Exception {
        send(ASIDE, api(api), (short) version, json);
        return receive(ASIDE);
    }

    private void send(String on, ApiMessageType api, short version, String json) throws Exception {
        // A version that is too new for the classes has the body of their newest.
        short known = (short) Math.min(version, api.highestSupportedVersion(true));
        ApiMessage request = new Requests(known, this::topicId).build(api, json);
        var header = new RequestHeaderData()
                .setRequestApiKey(api.apiKey())
                .setRequestApiVersion(version)
                .setCorrelationId(counter++)
                .setClientId("client");
        ByteBuffer bytes = RequestUtils.serialize(header, api.requestHeaderVersion(known), request, known);
        if (!connections.containsKey(on)) {
            Socket socket = new Socket("127.0.0.1", port);
            socket.setSoTimeout(PATIENCE_MS);
            socket.setTcpNoDelay(true);
            connections.put(on, new Connection(socket, new ArrayDeque<>()));
        }
        Connection connection = connections.get(on);
        var frame = ByteBuffer.allocate(4 + bytes.remaining()).putInt(bytes.remaining()).put(bytes);
        try {
            connection.socket.getOutputStream().write(frame.array());
        } catch (SocketException closed) {
            // Reading the reply will say so.
        }
        if (!(request instanceof ProduceRequestData produce && produce.acks() == 0)) {
            connection.unanswered.add(new Sent(api, version == known ? version : 0, header.correlationId()));
        }
    }

    /** The reply, or the text "closed". */
    private Object receive(String on) throws IOException {
        Connection connection = connections.get(on);
        Sent sent = connection.unanswered.remove();
        ByteBuffer bytes;
        try {
            var input = new DataInputStream(connection.socket.getInputStream());
            bytes = ByteBuffer.allocate(input.readInt());
            input.readFully(bytes.array());
        } catch (EOFException | SocketException closed) {
            connections.remove(on).socket.close();
            return "closed";
        }
        var reader = new ByteBufferAccessor(bytes);
        var header = new ResponseHeaderData(reader, sent.api.responseHeaderVersion(sent.version));
        ApiMessage reply = sent.api.newResponse();
        reply.read(reader, sent.version);
        if (header.correlationId() != sent.correlationId || bytes.hasRemaining()) {
            throw new IOException("a reply with a wrong correlation id, or with bytes left over: " + reply);
        }
        return reply;
    }

    @Override
    public void close() {
        connections.values().forEach(it -> Utils.closeQuietly(it.socket, "a connection"));
    }
}
