// Package redistest gives a test a Redis server: the one at PACELINE_TEST_REDIS, or else a Fake.
package redistest

import (
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/paceline-go/paceline/internal/testserver"
)

// URL returns the server's redis:// URL. The server may be shared, so never flush it.
func URL(t testing.TB) string {
	t.Helper()
	if url := testserver.Address(t, "REDIS"); url != "" {
		return url
	}
	fake, err := Fake()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(fake.Close)
	return "redis://" + fake.Addr()
}

// Client returns a client of the server at url, which is closed when the test ends.
func Client(t testing.TB, url string) *redis.Client {
	t.Helper()
	options, err := redis.ParseURL(url)
	if err != nil {
		t.Fatal(err)
	}
	options.ContextTimeoutEnabled = true
	client := redis.NewClient(options)
	t.Cleanup(func() { _ = client.Close() })
	return client
}
