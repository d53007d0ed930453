import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;
import org.apache.kafka.common.message.ApiMessageType;
import org.apache.kafka.common.message.ApiVersionsResponseData;

/**
 * Runs each case against both brokers, a step at a time, and checks the differences against the list.
 * Every version of every API that both serve has to be sent by some case.
 */
final class Compare {
    private record Range(int oldest, int newest) {}

    private final int kafkaPort;
    private final int tidelogPort;
    private final Map<ApiMessageType, Range> served = new TreeMap<>();
    private final Set<String> unsent = new LinkedHashSet<>();
    /** Each difference, and the steps and versions that showed it. */
    private final Map<String, Set<String>> differences = new LinkedHashMap<>();
    private final Set<String> failures = new LinkedHashSet<>();
    private int compared;

    public static void main(String[] arguments) throws Exception {
        Path folder = Path.of(arguments[0]);
        String filter = arguments.length > 3 ? arguments[3] : "";
        var cases = new Script(folder.resolve("cases")).cases;
        cases.removeIf(it -> !it.name().contains(filter));
        var compare = new Compare(Integer.parseInt(arguments[1]), Integer.parseInt(arguments[2]));
        for (Script.Case each : cases) {
            System.err.println(each.name());
            compare.run(each);
        }
        compare.judge(Files.readAllLines(folder.resolve("differences.txt")), filter.isEmpty());
        compare.failures.forEach(System.out::println);
        System.out.printf("%d cases, %d pairs of replies, %d failures%n",
                cases.size(), compare.compared, compare.failures.size());
        System.exit(compare.failures.isEmpty() && !cases.isEmpty() ? 0 : 1);
    }

    private Compare(int kafkaPort, int tidelogPort) throws Exception {
        this.kafkaPort = kafkaPort;
        this.tidelogPort = tidelogPort;
        try (Peer kafka = new Peer(kafkaPort, ""); Peer tidelog = new Peer(tidelogPort, "")) {
            ApiVersionsResponseData theirs = kafka.start();
            for (var ours : tidelog.start().apiKeys()) {
                var api = ApiMessageType.fromApiKey(ours.apiKey());
                var range = new Range(
                        Math.max(ours.minVersion(), api.lowestSupportedVersion()),
                        Math.min(ours.maxVersion(), theirs.apiKeys().find(ours.apiKey()).maxVersion()));
                served.put(api, range);
                for (int version = range.oldest; version <= range.newest; version++) {
                    unsent.add(api.name + " " + version);
                }
            }
        }
    }

    private void run(Script.Case each) {
        int oldest = !each.sweeps() ? 0 : each.steps().stream()
                .filter(step -> !step.api().equals("receive") && step.one("version").isEmpty())
                .map(step -> served.get(Peer.api(step.api())))
                .mapToInt(range -> range.newest - range.oldest)
                .max()
                .orElse(0);
        for (int age = 0; age <= oldest; age++) {
            String name = Replies.PREFIX + UUID.randomUUID().toString().substring(0, 13);
            try (Peer kafka = new Peer(kafkaPort, name); Peer tidelog = new Peer(tidelogPort, name)) {
                for (int index = 0; index < each.steps().size(); index++) {
                    step(each, index, age, kafka, tidelog);
                }
            } catch (Exception error) {
                failures.add(each.name() + ": " + error);
            }
        }
    }

    private void step(Script.Case each, int index, int age, Peer kafka, Peer tidelog) throws Exception {
        Script.Step step = each.steps().get(index);
        short version = version(step, age);
        unsent.remove(step.api() + " " + version);
        Peer.Answer theirs = kafka.run(step, version);
        Peer.Answer ours = tidelog.run(step, version);
        kafka.settle(step);
        if (theirs == null) {
            return;
        }
        compared++;
        String where = "step %d v%d".formatted(index + 1, version);
        theirs.unmet().forEach(it -> failures.add("%s, %s: Kafka lacks %s".formatted(each.name(), where, it)));
        ours.unmet().forEach(it -> failures.add("%s, %s: Tidelog lacks %s".formatted(each.name(), where, it)));
        // Otherwise a mistake in a case would pass as two equal refusals.
        List<String> errors = Replies.leaves("", theirs.tree()).stream()
                .filter(it -> it.matches("=closed|.*rrorCode=(?!NONE).*"))
                .toList();
        if (errors.isEmpty() == step.fails()) {
            failures.add("%s, %s: Kafka's errors are %s".formatted(each.name(), where, errors));
        }
        diff(each.name() + ": " + theirs.api().name, theirs.tree(), ours.tree(), where);
    }

    private short version(Script.Step step, int age) {
        if (step.api().equals("receive")) {
            return -1;
        }
        Range range = served.get(Peer.api(step.api()));
        return step.one("version").map(Short::valueOf).orElse((short) Math.max(range.oldest, range.newest - age));
    }

    private void diff(String path, Object theirs, Object ours, String where) {
        if (theirs instanceof Map<?, ?> left && ours instanceof Map<?, ?> right) {
            Set<Object> keys = new LinkedHashSet<>(left.keySet());
            keys.addAll(right.keySet());
            if (!Objects.equals(left.get("errorCode"), right.get("errorCode"))) {
                // The other fields differ only as a result.
                keys.retainAll(Set.of("errorCode"));
            }
            keys.forEach(key -> diff(Replies.path(path, (String) key), left.get(key), right.get(key), where));
        } else if (!Objects.equals(theirs, ours)) {
            String difference = "%s is %s, not %s".formatted(path, show(ours), show(theirs));
            differences.computeIfAbsent(difference, it -> new LinkedHashSet<>()).add(where);
        }
    }

    private static String show(Object tree) {
        if (tree instanceof Map<?, ?> map) {
            return map.isEmpty() ? "empty" : "present";
        }
        return tree == null ? "absent" : tree.equals("") ? "''" : (String) tree;
    }

    /** In the list, the indented lines are patterns and the others are reasons. */
    private void judge(List<String> list, boolean ranAll) {
        Set<String> unlisted = new LinkedHashSet<>(differences.keySet());
        for (String line : list.stream().filter(it -> it.startsWith(" ")).map(String::trim).toList()) {
            var matches = Replies.glob(line).asMatchPredicate();
            unlisted.removeIf(matches);
            if (ranAll && differences.keySet().stream().noneMatch(matches)) {
                failures.add("listed, but did not occur: " + line);
            }
        }
        unlisted.forEach(it -> failures.add(it + "  " + differences.get(it)));
        if (ranAll && !unsent.isEmpty()) {
            failures.add("served, but sent by no case: " + unsent);
        }
    }
}
