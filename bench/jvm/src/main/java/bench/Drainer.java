package bench;

import io.github.bucket4j.BlockingBucket;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Drains a topic through a blocking acquire. It commits only polls that it has wholly handled. */
record Drainer(String brokers, String topic, int count, int threads, boolean acquirePerPoll) {
  /** Drains the topic for each group named on the input, and prints the events a second. */
  void run(Limiter limiter) throws IOException, InterruptedException {
    BufferedReader input =
        new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    try (Pool pool = new Pool(threads)) {
      for (String group = input.readLine(); group != null; group = input.readLine()) {
        System.out.println(drain(group, limiter.outOfReach().asBlocking(), pool));
      }
    }
  }

  private double drain(String group, BlockingBucket bucket, Pool pool) throws InterruptedException {
    Tally tally = new Tally(count);
    try (Consumer<byte[], byte[]> consumer = join(group)) {
      while (!tally.complete()) {
        List<byte[]> bodies = new ArrayList<>();
        consumer.poll(Duration.ofMillis(100)).forEach(event -> bodies.add(event.value()));
        if (bodies.isEmpty()) {
          continue;
        }
        if (acquirePerPoll) {
          bucket.consume(bodies.size());
        }
        pool.forEach(
            bodies.size(),
            i -> {
              if (!acquirePerPoll) {
                bucket.consume(1);
              }
              tally.handle(bodies.get(i));
            });
        consumer.commitAsync();
      }
      consumer.commitSync();
    }
    return tally.perSecond();
  }

  private Consumer<byte[], byte[]> join(String group) {
    Map<String, Object> config =
        Map.of(
            "bootstrap.servers", brokers,
            "group.id", group,
            "auto.offset.reset", "earliest",
            "enable.auto.commit", false,
            "max.poll.records", 10_000,
            // A fetch from a finished partition would otherwise hold up the others.
            "fetch.max.wait.ms", 10,
            "receive.buffer.bytes", -1);
    Consumer<byte[], byte[]> consumer =
        new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    consumer.subscribe(List.of(topic));
    return consumer;
  }
}
