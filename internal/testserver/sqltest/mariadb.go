package sqltest

import (
	"database/sql"
	"os/user"
	"path/filepath"
	"testing"

	"github.com/paceline-go/paceline/internal/testserver"
)

// MariaDB runs a server of the test's own, and returns its address and a pool for root. It has the
// database "app", and the user "app" with rights to that alone. Without the program the test is skipped.
func MariaDB(t testing.TB) (address string, root *sql.DB) {
	t.Helper()
	testserver.Program(t, "mariadbd")
	me, err := user.Current()
	must(t, err)
	address = testserver.FreeAddress(t)
	folder := t.TempDir()
	options := []string{
		"--no-defaults", "--user=" + me.Username, "--datadir=" + filepath.Join(folder, "data"), "--tmpdir=" + folder,
		"--innodb-log-file-size=4M", "--innodb-buffer-pool-size=16M",
	}
	install := append([]string{testserver.Program(t, "mariadb-install-db")}, options...)
	run(t, append(install, "--auth-root-authentication-method=normal", "--skip-test-db")...)
	testserver.Start(t, address, "mariadbd", append(options, "--socket=socket", "--bind-address=127.0.0.1", "--port="+port(address))...)
	root, err = sql.Open("mysql", "root@tcp("+address+")/?multiStatements=true")
	must(t, err)
	t.Cleanup(func() { _ = root.Close() })
	_, err = root.Exec("CREATE DATABASE app; CREATE USER app; GRANT ALL ON app.* TO app")
	must(t, err)
	return address, root
}
