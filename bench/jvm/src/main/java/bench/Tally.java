package bench;

import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicIntegerArray;

/** The handler. It checks that each numbered event comes once, and times the first to the last. */
final class Tally {
  private static final int ID_START = "{\"id\":".length();

  private final AtomicIntegerArray seen;
  private final AtomicInteger handled = new AtomicInteger();
  private volatile long first;
  private volatile long last;

  Tally(int count) {
    seen = new AtomicIntegerArray(count);
  }

  void handle(byte[] body) {
    int id = 0;
    for (int i = ID_START; body[i] != ','; i++) {
      id = 10 * id + body[i] - '0';
    }
    if (seen.getAndSet(id, 1) == 1) {
      throw new IllegalStateException("an event was handled twice");
    }
    int number = handled.incrementAndGet();
    if (number == 1) {
      first = System.nanoTime();
    } else if (number == seen.length()) {
      last = System.nanoTime();
    }
  }

  boolean complete() {
    return handled.get() == seen.length();
  }

  double perSecond() {
    return 1e9 * seen.length() / (last - first);
  }
}
