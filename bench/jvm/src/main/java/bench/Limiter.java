package bench;

import io.github.bucket4j.Bucket;
import io.github.bucket4j.BucketConfiguration;
import io.github.bucket4j.distributed.proxy.optimization.DelayParameters;
import io.github.bucket4j.distributed.proxy.optimization.Optimization;
import io.github.bucket4j.distributed.proxy.optimization.Optimizations;
import io.lettuce.core.RedisClient;
import java.time.Duration;
import java.util.List;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;

/** Opens Bucket4j's buckets on Redis, with one of its optimizations. */
final class Limiter {
  private final RedisBuckets store;
  private final Optimization optimization;

  /** Batches the callers' requests, and may spend so many tokens before it tells Redis. */
  Limiter(String url, int unsynchronized) {
    store = new RedisBuckets(RedisClient.create(url));
    optimization =
        unsynchronized == 0
            ? Optimizations.batching()
            : Optimizations.delaying(new DelayParameters(unsynchronized, Duration.ofMillis(100)));
  }

  Bucket open(String key, long tokens, Duration period, long burst) {
    BucketConfiguration limit =
        BucketConfiguration.builder()
            .addLimit(bandwidth -> bandwidth.capacity(burst).refillGreedy(tokens, period))
            .build();
    return store.builder().withOptimization(optimization).build(key, () -> limit);
  }

  Bucket outOfReach() {
    return open(uniqueKey(), 1_000_000_000, Duration.ofSeconds(1000), 1_000_000_000);
  }

  /** Returns what 64 callers who ask 256 times get of a limit of 50, through so many clients. */
  int grantedOfFifty(int clients) throws InterruptedException {
    String key = uniqueKey();
    List<Bucket> buckets =
        Stream.generate(() -> open(key, 50, Duration.ofHours(1), 50)).limit(clients).toList();
    AtomicInteger granted = new AtomicInteger();
    try (Pool pool = new Pool(64)) {
      pool.forEach(256, i -> granted.addAndGet(buckets.get(i % clients).tryConsume(1) ? 1 : 0));
    }
    return granted.get();
  }

  private static String uniqueKey() {
    return "bench_" + UUID.randomUUID();
  }
}
