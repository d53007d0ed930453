import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.*;

/**
 * Reads the cases. A line that is not indented opens one of these:
 *
 * <pre>
 * case NAME      steps, sent in the newest version that both brokers serve
 * sweep NAME     the same, and then again with each API a version older, down to the oldest
 * define WORD    a step that others abbreviate as "WORD A B"; %1 and %2 stand for A and B
 * </pre>
 *
 * A step is indented by four spaces, and goes on in lines that are indented further. It is an API's
 * name and the request in relaxed JSON. Fields that the version lacks are left out. It begins with
 * "!" if Kafka answers it with an error, and may end in clauses:
 *
 * <pre>
 * | version N          sends this version
 * | on NAME            uses this connection
 * | later              leaves the reply to the step "receive"
 * | save NAME=PATH     makes a field of the reply $NAME, and masks it as that
 * | save NAME=settings makes $NAME all the settings that the reply describes
 * | expect PATH=VALUE  must hold for both brokers
 * | until PATH=VALUE   sends again until it holds
 * </pre>
 *
 * PATH is the end of a field's path, and * in it or in VALUE matches anything. $t is a name that no
 * other case uses, and $now the time.
 */
final class Script {
    record Case(String name, boolean sweeps, List<Step> steps) {}

    record Step(String api, String body, boolean fails, List<String> clauses) {
        /** What follows the word in each clause that begins with it. */
        List<String> all(String word) {
            return clauses.stream()
                    .filter(it -> it.split(" ")[0].equals(word))
                    .map(it -> it.substring(word.length()).trim())
                    .toList();
        }

        Optional<String> one(String word) {
            return all(word).stream().findFirst();
        }
    }

    private static final Set<String> CLAUSES =
            Set.of("version", "on", "later", "save", "expect", "until");

    private final Map<String, String> abbreviations = new HashMap<>();
    final List<Case> cases = new ArrayList<>();

    Script(Path folder) throws IOException {
        try (var files = Files.list(folder)) {
            for (Path file : files.sorted().toList()) {
                read(Files.readString(file));
            }
        }
    }

    private void read(String text) {
        String joined = text.replaceAll("(?m)^ *#.*\n", "").replaceAll("\n {5,}", " ");
        for (String block : joined.strip().split("\n+(?=\\S)")) {
            List<String> lines = block.lines().map(String::trim).toList();
            String[] head = lines.get(0).split(" ", 2);
            switch (head[0]) {
                case "define" -> abbreviations.put(head[1], lines.get(1));
                case "case", "sweep" -> {
                    var steps = lines.stream().skip(1).map(this::step).toList();
                    cases.add(new Case(head[1], head[0].equals("sweep"), steps));
                }
                default -> throw new IllegalArgumentException(lines.get(0));
            }
        }
    }

    private Step step(String line) {
        boolean fails = line.startsWith("!");
        var parts = new ArrayList<>(List.of(line.substring(fails ? 1 : 0).split(" \\| ")));
        String[] request = (parts.remove(0) + " ").split(" ", 2);
        String template = abbreviations.get(request[0]);
        if (template != null) {
            parts.add(0, expand(template, request[1].trim()));
            return step((fails ? "!" : "") + String.join(" | ", parts));
        }
        if (!parts.stream().allMatch(it -> CLAUSES.contains(it.split(" ")[0]))) {
            throw new IllegalArgumentException("an unknown clause in " + line);
        }
        return new Step(request[0], request[1], fails, parts);
    }

    /** The last parameter takes the rest of the line, which may be nothing. */
    private static String expand(String template, String arguments) {
        int count = 0;
        while (template.contains("%" + (count + 1))) {
            count++;
        }
        String[] values = arguments.split(" ", count);
        for (int i = 0; i < count; i++) {
            template = template.replace("%" + (i + 1), i < values.length ? values[i] : "");
        }
        return template;
    }
}
