package bench;

import java.util.Collections;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;

/** Threads that share out numbered jobs through a counter, which is cheaper than a queue. */
final class Pool implements AutoCloseable {
  /** A job that may block. */
  interface Job {
    void run(int number) throws Exception;
  }

  private final int size;
  private final ExecutorService threads;

  Pool(int size) {
    this.size = size;
    threads = Executors.newFixedThreadPool(size);
  }

  /** Runs the job for each number below count, and returns when all have finished. */
  void forEach(int count, Job job) throws InterruptedException {
    AtomicInteger next = new AtomicInteger();
    Callable<Void> work =
        () -> {
          for (int i = next.getAndIncrement(); i < count; i = next.getAndIncrement()) {
            job.run(i);
          }
          return null;
        };
    for (Future<Void> done : threads.invokeAll(Collections.nCopies(Math.min(size, count), work))) {
      try {
        done.get();
      } catch (ExecutionException e) {
        throw new IllegalStateException(e.getCause());
      }
    }
  }

  @Override
  public void close() {
    threads.shutdown();
  }
}
