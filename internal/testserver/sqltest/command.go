package sqltest

import (
	"net"
	"os"
	"os/exec"
	"testing"

	"github.com/paceline-go/paceline/internal/testserver"
)

// unprivileged has a command run as nobody if the test runs as root, which PostgreSQL and PgBouncer refuse.
func unprivileged(t testing.TB, command ...string) []string {
	t.Helper()
	if os.Geteuid() != 0 {
		return command
	}
	return append([]string{testserver.Program(t, "setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups", "env", "-C", "/"}, command...)
}

// sharedFolder is like t.TempDir, but an unprivileged command can use it.
func sharedFolder(t testing.TB) string {
	t.Helper()
	folder, err := os.MkdirTemp("", "sqltest") //nolint:usetesting // only its owner can enter the parent of a t.TempDir
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	if os.Geteuid() == 0 {
		must(t, os.Chown(folder, 65534, 65534))
	}
	return folder
}

func run(t testing.TB, command ...string) {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), command[0], command[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v: %s", command, err, output)
	}
}

func port(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return port
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
