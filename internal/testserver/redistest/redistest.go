// Package redistest gives a test a Redis server: the one at PACELINE_TEST_REDIS, or else one in the
// process that speaks the same protocol and runs Lua.
package redistest

import (
	"crypto/rand"
	"os"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

const variable = "PACELINE_TEST_REDIS"

// Real reports whether tests run against a real server.
func Real() bool { return os.Getenv(variable) != "" }

// URL returns the server's redis:// URL. The server may be shared: use Name for keys, and never flush it.
func URL(t testing.TB) string {
	t.Helper()
	if Real() {
		return os.Getenv(variable)
	}
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s must be set in CI", variable)
	}
	return "redis://" + miniredis.RunT(t).Addr()
}

// Client returns a client of the server at URL, which is closed when the test ends.
func Client(t testing.TB) *redis.Client {
	t.Helper()
	options, err := redis.ParseURL(URL(t))
	if err != nil {
		t.Fatalf("%s: %v", variable, err)
	}
	options.ContextTimeoutEnabled = true
	client := redis.NewClient(options)
	t.Cleanup(func() { _ = client.Close() })
	if err := client.Ping(t.Context()).Err(); err != nil {
		t.Fatalf("Redis at %s: %v", options.Addr, err)
	}
	return client
}

// Name returns a name that no other test uses.
func Name() string { return "test-" + rand.Text()[:12] }
