package redistest

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/paceline-go/paceline/internal/testserver"
)

// Node is a redis-server of the test's own, which it may stop or flush. Without that program the test is skipped.
type Node struct {
	*redis.Client
	Address string
	Stop    func()
}

func port(address string) string {
	_, port, _ := net.SplitHostPort(address)
	return port
}

// Start runs a server at address, or at a free one if that is empty.
func Start(t testing.TB, address string, args ...string) Node {
	t.Helper()
	if address == "" {
		address = testserver.FreeAddress(t)
	}
	stop := testserver.Start(t, address, "redis-server", append(args, "--bind", "127.0.0.1", "--port", port(address), "--save", "")...)
	return Node{Client(t, "redis://"+address), address, stop}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Cluster runs three masters that share the slots.
func Cluster(t testing.TB) (nodes []Node) {
	t.Helper()
	for i, slots := range [][2]int{{0, 5460}, {5461, 10922}, {10923, 16383}} {
		bus := port(testserver.FreeAddress(t))
		node := Start(t, "", "--cluster-enabled", "yes", "--cluster-port", bus)
		must(t, node.ClusterAddSlotsRange(t.Context(), slots[0], slots[1]).Err())
		must(t, node.Do(t.Context(), "cluster", "set-config-epoch", i+1).Err())
		for _, earlier := range nodes {
			must(t, earlier.Do(t.Context(), "cluster", "meet", "127.0.0.1", port(node.Address), bus).Err())
		}
		nodes = append(nodes, node)
	}
	for _, node := range nodes {
		testserver.Eventually(t, "the cluster is up", func() bool { return strings.Contains(node.ClusterInfo(t.Context()).Val(), "cluster_state:ok") })
	}
	return nodes
}

// Sentinel runs a master named "main", a replica, and the one sentinel that it returns.
func Sentinel(t testing.TB) Node {
	t.Helper()
	master := Start(t, "", "--repl-diskless-sync-delay", "0")
	replica := Start(t, "", "--repl-diskless-sync-delay", "0", "--replicaof", "127.0.0.1", port(master.Address))
	testserver.Eventually(t, "the replica is linked", func() bool { return strings.Contains(replica.Info(t.Context()).Val(), "master_link_status:up") })
	settings := filepath.Join(t.TempDir(), "sentinel.conf")
	must(t, os.WriteFile(settings, fmt.Appendf(nil, "sentinel monitor main 127.0.0.1 %s 1\nsentinel failover-timeout main 3000\n", port(master.Address)), 0o600))
	return Start(t, "", settings, "--sentinel")
}

// TLS runs a server that speaks TLS at the address that it returns, and gives the file with its certificate.
func TLS(t testing.TB) (address, certificate string) {
	t.Helper()
	web := httptest.NewTLSServer(nil) // for a certificate that is valid on loopback
	web.Close()
	key, err := x509.MarshalPKCS8PrivateKey(web.TLS.Certificates[0].PrivateKey)
	must(t, err)
	address, certificate = testserver.FreeAddress(t), filepath.Join(t.TempDir(), "redis.pem")
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: web.Certificate().Raw}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	must(t, os.WriteFile(certificate, both, 0o600))
	testserver.Start(t, address, "redis-server", "--bind", "127.0.0.1", "--port", "0", "--save", "",
		"--tls-port", port(address), "--tls-cert-file", certificate, "--tls-key-file", certificate, "--tls-auth-clients", "no")
	return address, certificate
}
