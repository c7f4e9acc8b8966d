// Package testserver tells tests where their servers are. The packages below it give a test the
// server named in the environment or, failing that, one in the process that speaks the same protocol.
package testserver

import (
	"crypto/rand"
	"os"
	"strings"
	"testing"
)

// Address returns the value of PACELINE_TEST_<name>, which only in CI may not be empty.
func Address(t testing.TB, name string) string {
	t.Helper()
	address := os.Getenv("PACELINE_TEST_" + name)
	if address == "" && os.Getenv("CI") == "true" {
		t.Fatalf("PACELINE_TEST_%s must be set in CI", name)
	}
	return address
}

// Need is Address for a server that has no stand-in: without it the test is skipped.
func Need(t testing.TB, name string) string {
	t.Helper()
	address := Address(t, name)
	if address == "" {
		t.Skipf("PACELINE_TEST_%s is not set", name)
	}
	return address
}

// Name returns a name that no other test uses, fit for a key, a queue, a topic or a table.
func Name() string { return "test_" + strings.ToLower(rand.Text()[:12]) }
