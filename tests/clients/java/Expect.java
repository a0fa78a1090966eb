import java.util.concurrent.TimeUnit;

/** Checks that stop the program, with or without {@code java -ea}. */
final class Expect {
    private Expect() {}

    static void equal(String what, Object expected, Object found) {
        if (!expected.equals(found)) {
            throw new AssertionError(what + ": expected " + expected + ", found " + found);
        }
    }

    /** Takes two readings of {@link System#nanoTime} and returns the whole milliseconds between them. */
    static long notEarly(long sentAt, long arrivedAt, long dueMs) {
        long waited = TimeUnit.NANOSECONDS.toMillis(arrivedAt - sentAt);
        if (waited < dueMs) {
            throw new AssertionError("arrived after " + waited + " ms, due at " + dueMs + " ms");
        }
        return waited;
    }
}
