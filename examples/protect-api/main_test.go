package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/sqltest"
	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/throttle/sqlstore"
	"github.com/paceline-go/paceline/tokens"
)

func TestTheEleventhOrderWaitsSixSeconds(t *testing.T) {
	clock, settings := clockwork.NewFakeClock(), sqltest.Config(t, "POSTGRES")
	settings.Clock = clock
	store, _ := sqlstore.New(settings)
	if err := store.CreateTable(t.Context()); err != nil {
		t.Fatal(err)
	}
	api, _ := newAPI(store, clock, &tokens.Fake{})
	order := func() string {
		w := httptest.NewRecorder()
		api.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/orders", nil))
		return strings.TrimSpace(fmt.Sprint(w.Code, " ", w.Body))
	}
	for range 10 {
		order()
	}
	refused := order()
	clock.Advance(6 * time.Second)
	if got := order(); refused != "429 Too Many Requests" || got != "200 0rder00000000000000000011" {
		t.Errorf("got %q, and then %q", refused, got)
	}
}

func TestBehindNginx(t *testing.T) {
	api, _ := newAPI(throttle.NewMemoryStore(), clockwork.NewFakeClock(), &tokens.Fake{})
	server, edge, dir := httptest.NewServer(api), testserver.FreeAddress(t), t.TempDir()
	defer server.Close()
	settings, _ := os.ReadFile("nginx.conf")
	text := strings.NewReplacer("127.0.0.1:8080", edge, "http://127.0.0.1:8081", server.URL).Replace(string(settings))
	if err := os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	testserver.Start(t, edge, "nginx", "-p", dir, "-c", "nginx.conf")
	seen := map[string]int{}
	testserver.Eventually(t, "nginx and the application have both refused", func() bool {
		request, _ := http.NewRequest(http.MethodPost, "http://"+edge+"/orders", nil)
		reply, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		defer reply.Body.Close()
		seen[fmt.Sprint(reply.StatusCode, " ", reply.Header.Get("RateLimit") != "")]++
		return seen["429 true"] > 0 && seen["429 false"] > 0
	})
	if seen["200 true"] != 10 {
		t.Errorf("saw %v", seen)
	}
}
