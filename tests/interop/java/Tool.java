import com.fasterxml.jackson.databind.JsonNode;
import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.common.utils.internals.Exit;

/** Runs one of Kafka's command-line tools in this JVM, which saves starting another. */
final class Tool {
    private Tool() {}

    /** Gives the exit status, and what was printed on both streams. */
    static Map<String, Object> run(JsonNode request) throws Exception {
        var settings = new Properties();
        settings.putAll(Driver.security(request.path("login")));
        Path file = Files.createTempFile("tool", ".properties");
        try {
            try (var stream = Files.newOutputStream(file)) {
                settings.store(stream, null);
            }
            var arguments = new ArrayList<String>();
            arguments.addAll(List.of("--bootstrap-server", request.path("broker").asText()));
            arguments.addAll(List.of("--command-config", file.toString()));
            request.path("arguments").forEach(it -> arguments.add(it.asText()));
            return capture(request.path("main").asText(), arguments.toArray(String[]::new));
        } finally {
            Files.delete(file);
        }
    }

    private static Map<String, Object> capture(String main, String[] arguments) throws Exception {
        PrintStream out = System.out;
        PrintStream err = System.err;
        var printed = new ByteArrayOutputStream();
        // Only the first status counts, since a tool may catch the exception and exit again.
        var status = new CompletableFuture<Integer>();
        Exit.setExitProcedure(
                (code, message) -> {
                    status.complete(code);
                    throw new IllegalStateException("the tool has exited");
                });
        try (var both = new PrintStream(printed, true, StandardCharsets.UTF_8)) {
            System.setOut(both);
            System.setErr(both);
            Class.forName(main).getMethod("main", String[].class).invoke(null, (Object) arguments);
        } catch (InvocationTargetException e) {
            if (!status.isDone()) {
                throw e;
            }
        } finally {
            System.setOut(out);
            System.setErr(err);
            Exit.resetExitProcedure();
        }
        return Map.of("status", status.getNow(0), "text", printed.toString(StandardCharsets.UTF_8));
    }
}
