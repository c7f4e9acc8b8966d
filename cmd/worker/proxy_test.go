package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestCheckReachesAnAPIThroughTheProxy(t *testing.T) {
	r := newRig(t, "file")
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch {
		case req.Header.Get("Proxy-Authorization") != "Basic bWU6aHVudGVyMg==": // me:hunter2
			w.WriteHeader(http.StatusProxyAuthRequired)
		case req.Method != http.MethodConnect || req.Host != "api.invalid:443":
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	defer proxy.Close()
	r.send("{}\n")
	address := proxy.Listener.Addr().String()
	for _, c := range []struct {
		url, password string
		status        int
		want          string
	}{
		{"https://api.invalid", "hunter2", 0, "through the proxy " + address},
		{"https://api.invalid", "hunter2-old", 1, "407 Proxy Authentication Required"},
		{"https://api.invalid:8443", "hunter2", 1, "403 Forbidden"},
		{"http://api.invalid", "hunter2", 0, "the proxy " + address + " takes connections"},
		{r.url, "hunter2-old", 0, "its host takes connections\n"}, // loopback never goes through a proxy
	} {
		via := "http://me:" + c.password + "@" + address
		r.url, r.Env = c.url, append(r.Env, "HTTPS_PROXY="+via, "HTTP_PROXY="+via, "NO_PROXY=", "no_proxy=")
		r.configure("limits: [rate: 200/s]", "")
		out := r.Run("check -c c.yaml --connect", c.status, c.want)
		if strings.Contains(out, "hunter2") {
			t.Errorf("a secret is in: %s", out)
		}
	}
}
