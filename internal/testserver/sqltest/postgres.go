package sqltest

import (
	"database/sql"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/paceline-go/paceline/internal/testserver"
)

// Postgres is a PostgreSQL server of the test's own. Without that program the test is skipped.
type Postgres struct {
	Address string
	t       testing.TB
	data    string
	stop    func()
}

// PostgresPair runs a primary, and a standby that streams from it.
func PostgresPair(t testing.TB) (primary, standby *Postgres) {
	t.Helper()
	primary = newPostgres(t)
	run(t, unprivileged(t, postgresProgram(t, "initdb"), "-D", primary.data, "-U", "postgres", "-A", "trust", "--no-sync", "--no-locale")...)
	primary.start()
	standby = newPostgres(t)
	run(t, unprivileged(t, postgresProgram(t, "pg_basebackup"), "-D", standby.data, "-d", primary.URL(), "-R", "--no-sync", "-c", "fast")...)
	standby.start()
	return primary, standby
}

// URL returns the server's URL.
func (p *Postgres) URL() string {
	return "postgres://postgres@" + p.Address + "/postgres?sslmode=disable"
}

// Demote restarts a primary as a standby. Its own standby receives all that was written.
func (p *Postgres) Demote() {
	p.t.Helper()
	run(p.t, unprivileged(p.t, postgresProgram(p.t, "pg_ctl"), "stop", "-D", p.data, "-m", "fast")...)
	p.stop()
	must(p.t, os.WriteFile(filepath.Join(p.data, "standby.signal"), nil, 0o644))
	p.start()
}

// Promote makes a standby a primary, and waits until it takes writes.
func (p *Postgres) Promote() {
	p.t.Helper()
	run(p.t, unprivileged(p.t, postgresProgram(p.t, "pg_ctl"), "promote", "-D", p.data)...)
}

func newPostgres(t testing.TB) *Postgres {
	return &Postgres{Address: testserver.FreeAddress(t), t: t, data: filepath.Join(sharedFolder(t), "data")}
}

func (p *Postgres) start() {
	p.t.Helper()
	command := unprivileged(p.t, postgresProgram(p.t, "postgres"), "-D", p.data, "-h", "127.0.0.1", "-p", port(p.Address), "-k", "", "-F")
	p.stop = testserver.Start(p.t, p.Address, command[0], command[1:]...)
	db, err := sql.Open("pgx", p.URL())
	must(p.t, err)
	defer db.Close()
	testserver.Eventually(p.t, "PostgreSQL answers", func() bool { return db.Ping() == nil })
}

// PgBouncer runs a pooler in transaction mode before PACELINE_TEST_POSTGRES, and returns its URL.
// Its two connections to the server take turns, so a client's session does not outlive a transaction.
func PgBouncer(t testing.TB) string {
	t.Helper()
	program := testserver.Program(t, "pgbouncer")
	u, err := url.Parse(testserver.Need(t, "POSTGRES"))
	must(t, err)
	server := fmt.Sprintf("host=%s port=%s user=%s", u.Hostname(), u.Port(), u.User.Username())
	if password, ok := u.User.Password(); ok {
		server += " password=" + password
	}
	u.Host = testserver.FreeAddress(t)
	settings := filepath.Join(sharedFolder(t), "pgbouncer.ini")
	must(t, os.WriteFile(settings, fmt.Appendf(nil, `[databases]
* = %s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %s
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 2
server_round_robin = 1
`, server, u.Port()), 0o644))
	command := unprivileged(t, program, settings)
	testserver.Start(t, u.Host, command[0], command[1:]...)
	return u.String()
}

// postgresProgram also looks where Debian puts the server's programs, which is not on the PATH.
func postgresProgram(t testing.TB, name string) string {
	t.Helper()
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + name)
	if len(found) > 0 {
		return found[len(found)-1]
	}
	return testserver.Program(t, name)
}
