import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import org.apache.kafka.tools.ConsumerPerformance;
import org.apache.kafka.tools.ProducerPerformance;

/**
 * Runs one client after another in the same JVM, so that only the first runs pay for compiling.
 *
 * <p>Each line of input is a command and its arguments, between tabs. The command's output ends
 * with a line that says END. A failure ends the process.
 */
public final class Clients {
    private Clients() {}

    public static void main(String[] args) {
        try (var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))) {
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                String[] words = line.split("\t");
                run(words[0], Arrays.copyOfRange(words, 1, words.length));
                System.out.println("END");
            }
        } catch (Exception error) {
            error.printStackTrace();
            // A client's threads would keep the process alive.
            System.exit(1);
        }
    }

    private static void run(String command, String[] args) throws Exception {
        switch (command) {
            case "produce" -> ProducerPerformance.main(args);
            case "consume" -> ConsumerPerformance.main(args);
            case "defaults" -> Defaults.main(args);
            case "wait" -> Waiters.main(args);
            case "commit" -> Commits.main(args);
            case "topic" -> Topics.main(args);
            case "replicas" -> Replicas.main(args);
            case "events" -> Events.main(args);
            case "window" -> WindowedCount.main(args);
            case "collect" -> System.gc();
            default -> throw new IllegalArgumentException("there is no command " + command);
        }
    }
}
