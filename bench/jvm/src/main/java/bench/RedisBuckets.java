package bench;

import io.github.bucket4j.distributed.proxy.ClientSideConfig;
import io.github.bucket4j.distributed.proxy.generic.compare_and_swap.AbstractCompareAndSwapBasedProxyManager;
import io.github.bucket4j.distributed.proxy.generic.compare_and_swap.AsyncCompareAndSwapOperation;
import io.github.bucket4j.distributed.proxy.generic.compare_and_swap.CompareAndSwapOperation;
import io.github.bucket4j.distributed.remote.RemoteBucketState;
import io.lettuce.core.RedisClient;
import io.lettuce.core.ScriptOutputType;
import io.lettuce.core.api.sync.RedisCommands;
import io.lettuce.core.codec.ByteArrayCodec;
import io.lettuce.core.codec.RedisCodec;
import io.lettuce.core.codec.StringCodec;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;

/**
 * Keeps Bucket4j's buckets in Redis, in place of its Lettuce module and in the same way: a GET,
 * then a script that swaps the state if it has not changed.
 */
final class RedisBuckets extends AbstractCompareAndSwapBasedProxyManager<String> {
  private static final String SWAP =
      """
      if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
      redis.call('SET', KEYS[1], ARGV[2], 'EX', 60)
      return 1
      """;

  private final RedisCommands<String, byte[]> redis;
  private final String swap;

  RedisBuckets(RedisClient client) {
    super(ClientSideConfig.getDefault());
    redis = client.connect(RedisCodec.of(StringCodec.UTF8, ByteArrayCodec.INSTANCE)).sync();
    swap = redis.scriptLoad(SWAP);
  }

  @Override
  protected CompareAndSwapOperation beginCompareAndSwapOperation(String key) {
    String[] keys = {key};
    return new CompareAndSwapOperation() {
      @Override
      public Optional<byte[]> getStateData(Optional<Long> timeout) {
        return Optional.ofNullable(redis.get(key));
      }

      @Override
      public boolean compareAndSwap(
          byte[] before, byte[] after, RemoteBucketState state, Optional<Long> timeout) {
        byte[] expected = before == null ? new byte[0] : before;
        return redis.<Boolean>evalsha(swap, ScriptOutputType.BOOLEAN, keys, expected, after);
      }
    };
  }

  @Override
  public void removeProxy(String key) {
    redis.del(key);
  }

  @Override
  public boolean isAsyncModeSupported() {
    return false;
  }

  @Override
  protected AsyncCompareAndSwapOperation beginAsyncCompareAndSwapOperation(String key) {
    throw new UnsupportedOperationException();
  }

  @Override
  protected CompletableFuture<Void> removeAsync(String key) {
    throw new UnsupportedOperationException();
  }
}
