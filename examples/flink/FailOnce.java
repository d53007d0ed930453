import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.apache.flink.api.common.functions.RichFilterFunction;
import org.apache.flink.api.common.state.CheckpointListener;

/** Lets every flight through, slowly, and fails the job's first attempt between two checkpoints. */
final class FailOnce extends RichFilterFunction<String> implements CheckpointListener {
    private static final long serialVersionUID = 1;
    /** Time for some counts to be written in the transaction that will be aborted. */
    private static final long MILLIS_AFTER_CHECKPOINT = 500;

    private final long pauseMicros;
    private boolean hasBegun;
    private long failAt = Long.MAX_VALUE;

    FailOnce(long pauseMicros) {
        this.pauseMicros = pauseMicros;
    }

    @Override
    public boolean filter(String flight) {
        if (System.currentTimeMillis() >= failAt) {
            throw new IllegalStateException("the planned failure");
        }
        hasBegun = true;
        LockSupport.parkNanos(TimeUnit.MICROSECONDS.toNanos(pauseMicros));
        return true;
    }

    @Override
    public void notifyCheckpointComplete(long checkpoint) {
        if (hasBegun && getRuntimeContext().getTaskInfo().getAttemptNumber() == 0) {
            failAt = Math.min(failAt, System.currentTimeMillis() + MILLIS_AFTER_CHECKPOINT);
        }
    }
}
