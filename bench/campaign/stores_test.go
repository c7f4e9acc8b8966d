//go:build linux

package campaign

import (
	"database/sql"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"time"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/redistest"
)

// setting starts a store of the fleet's own, and returns its URL and the faults that are particular to it.
type setting func(*fleet) (url string, faults []fault)

func proxiedRedis(f *fleet) (string, []fault) {
	f.store = f.proxy(testserver.FreeAddress(f), redistest.Start(f, "").Address)
	return "redis://" + f.store.Listen, nil
}

func forgetfulRedis(f *fleet) (string, []fault) {
	node := redistest.Start(f, "")
	return "redis://" + node.Address, []fault{
		func(f *fleet) { f.must(node.FlushAll(f.Context()).Err()) },
		func(f *fleet) {
			node.Stop()
			time.Sleep(lasts)
			node = redistest.Start(f, node.Address)
		},
	}
}

func sentinel(f *fleet) (string, []fault) {
	node := redistest.Sentinel(f)
	return "redis+sentinel://" + node.Address + "/main", []fault{func(f *fleet) {
		testserver.Eventually(f, "a failover begins", func() bool { return node.Do(f.Context(), "sentinel", "failover", "main").Err() == nil })
		time.Sleep(2 * lasts)
	}}
}

func cluster(f *fleet) (string, []fault) {
	nodes := redistest.Cluster(f)
	return "redis+cluster://" + nodes[0].Address, []fault{func(f *fleet) {
		ctx := f.Context()
		for i, from := range nodes {
			if keys := from.Keys(ctx, "*").Val(); len(keys) > 0 {
				key, to := keys[0], nodes[(i+1)%len(nodes)]
				slot, fromID, toID := from.ClusterKeySlot(ctx, key).Val(), from.Do(ctx, "cluster", "myid").Val(), to.Do(ctx, "cluster", "myid").Val()
				host, port, _ := net.SplitHostPort(to.Address)
				f.must(to.Do(ctx, "cluster", "setslot", slot, "importing", fromID).Err())
				f.must(from.Do(ctx, "cluster", "setslot", slot, "migrating", toID).Err())
				f.must(from.Migrate(ctx, host, port, key, 0, time.Second).Err())
				time.Sleep(300 * time.Millisecond)
				for _, node := range append([]redistest.Node{to}, nodes...) {
					f.must(node.Do(ctx, "cluster", "setslot", slot, "node", toID).Err())
				}
				return
			}
		}
		f.Error("no node has the bucket's key")
	}}
}

// database starts a server, and returns the fault that restarts it.
func database(f *fleet, address, driver, source string, command ...string) []fault {
	db, err := sql.Open(driver, source)
	f.must(err)
	db.SetMaxIdleConns(0)
	start := func() func() {
		stop := testserver.Start(f, address, command[0], command[1:]...)
		testserver.Eventually(f, "the database answers", func() bool { return db.Ping() == nil })
		return stop
	}
	stop := start()
	return []fault{func(*fleet) {
		stop()
		stop = start()
	}}
}

func (f *fleet) prepare(command ...string) {
	if out, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
		f.Fatalf("%v: %s", err, out)
	}
}

func postgres(f *fleet) (string, []fault) {
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin")
	dir, err := os.MkdirTemp("", "campaign")
	if f.must(err); len(found) == 0 {
		f.Fatal("PostgreSQL is not installed")
	}
	f.Cleanup(func() { _ = os.RemoveAll(dir) })
	f.must(os.Chmod(dir, 0o777))
	as := []string{"env", "-C", "/"}
	if os.Getuid() == 0 { // it refuses to run as root
		as = strings.Fields("setpriv --reuid postgres --regid postgres --clear-groups env -C /")
	}
	address := testserver.FreeAddress(f)
	_, port, _ := net.SplitHostPort(address)
	f.prepare(append(as, found[0]+"/initdb", "-D", dir+"/data", "-U", "postgres", "-A", "trust", "--no-sync")...)
	url := "postgres://postgres@" + address + "/postgres?sslmode=disable"
	return url, database(f, address, "pgx", url, append(as, found[0]+"/postgres", "-D", dir+"/data", "-h", "127.0.0.1", "-p", port, "-k", "")...)
}

func mariaDB(f *fleet) (string, []fault) {
	me, err := user.Current()
	f.must(err)
	address, dir := testserver.FreeAddress(f), f.TempDir()
	_, port, _ := net.SplitHostPort(address)
	common := []string{"--no-defaults", "--user=" + me.Username, "--datadir=" + dir}
	f.prepare(append(append([]string{"mariadb-install-db"}, common...), "--auth-root-authentication-method=normal")...)
	return "mysql://root@" + address + "/test", database(f, address, "mysql", "root@tcp("+address+")/test",
		append(append([]string{"mariadbd"}, common...), "--socket="+dir+"/socket", "--bind-address=127.0.0.1", "--port="+port)...)
}
