package bench;

import io.github.bucket4j.Bucket;
import java.io.IOException;
import java.net.URI;
import java.time.Duration;
import java.util.Objects;

/** Plays the role that its argument names, with settings from system properties. */
final class Main {
  private Main() {}

  public static void main(String[] arguments) throws IOException, InterruptedException {
    // Lettuce's threads and the pool's would keep the process alive.
    Thread.setDefaultUncaughtExceptionHandler(
        (thread, failure) -> {
          failure.printStackTrace();
          System.exit(1);
        });
    Limiter limiter = new Limiter(text("redis"), Integer.getInteger("unsynchronized", 0));
    switch (arguments[0]) {
      case "verify" ->
          System.out.println(limiter.grantedOfFifty(1) + " " + limiter.grantedOfFifty(4));
      case "drain" -> {
        boolean perPoll = Boolean.getBoolean("perPoll");
        new Drainer(text("brokers"), text("topic"), number("count"), number("threads"), perPoll)
            .run(limiter);
      }
      case "call" -> {
        Bucket bucket =
            limiter.open(text("key"), number("tokens"), duration("period"), number("burst"));
        new Caller(URI.create(text("api")), number("threads"), duration("span"))
            .run(limiter, bucket.asBlocking());
      }
      default -> throw new IllegalArgumentException("no role is named " + arguments[0]);
    }
    System.exit(0);
  }

  private static String text(String name) {
    return Objects.requireNonNull(System.getProperty(name), name);
  }

  private static int number(String name) {
    return Integer.parseInt(text(name));
  }

  private static Duration duration(String name) {
    return Duration.ofMillis(number(name));
  }
}
