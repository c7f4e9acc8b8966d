package bench;

import com.sun.net.httpserver.HttpServer;
import io.github.bucket4j.BlockingBucket;
import java.io.IOException;
import java.net.HttpURLConnection;
import java.net.InetSocketAddress;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.concurrent.atomic.AtomicInteger;

/** Calls an API whenever its bucket lets it. */
record Caller(URI api, int threads, Duration span) {
  private static final byte[] BODY = "{\"id\":1}".getBytes(StandardCharsets.UTF_8);

  /** Warms up, then calls from when its input ends, and prints how often. */
  void run(Limiter limiter, BlockingBucket bucket) throws IOException, InterruptedException {
    try (Pool pool = new Pool(threads)) {
      warmUp(limiter.outOfReach().asBlocking(), pool);
      System.out.println("ready");
      System.in.readAllBytes();
      long end = System.nanoTime() + span.toNanos();
      AtomicInteger calls = new AtomicInteger();
      pool.forEach(
          threads,
          thread -> {
            for (bucket.consume(1); System.nanoTime() < end; bucket.consume(1)) {
              post(api);
              calls.incrementAndGet();
            }
          });
      System.out.println(calls);
    }
  }

  /** Has the same code compiled, by calls to an API of its own. */
  private static void warmUp(BlockingBucket bucket, Pool pool)
      throws IOException, InterruptedException {
    HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
    server.createContext(
        "/",
        call -> {
          call.getRequestBody().readAllBytes();
          call.sendResponseHeaders(HttpURLConnection.HTTP_OK, BODY.length);
          call.getResponseBody().write(BODY);
          call.close();
        });
    server.start();
    URI own = URI.create("http://127.0.0.1:" + server.getAddress().getPort() + "/");
    pool.forEach(
        1000,
        i -> {
          bucket.consume(1);
          post(own);
        });
    server.stop(0);
    System.gc();
  }

  private static void post(URI to) throws IOException {
    HttpURLConnection call = (HttpURLConnection) to.toURL().openConnection();
    call.setRequestProperty("Content-Type", "application/json");
    call.setDoOutput(true);
    call.getOutputStream().write(BODY);
    boolean accepted = call.getResponseCode() == HttpURLConnection.HTTP_OK;
    (accepted ? call.getInputStream() : call.getErrorStream()).readAllBytes();
  }
}
