package connect

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"time"
)

// InspectHost connects to an API's host as a call would, through the environment's proxy. It sends the API no request.
func InspectHost(ctx context.Context, api *url.URL, settings *tls.Config) Finding {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	usualPort := "80"
	if api.Scheme == "https" {
		usualPort = "443"
	}
	address := net.JoinHostPort(api.Hostname(), cmp.Or(api.Port(), usualPort))
	proxy, err := http.ProxyFromEnvironment(&http.Request{URL: api})
	if err != nil {
		return Finding{Err: err}
	}
	if proxy == nil {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err == nil {
			err = conn.Close()
		}
		return Finding{Note: "its host takes connections", Err: err}
	}
	err = connectThrough(ctx, proxy, api.Scheme, address, settings)
	switch {
	case err != nil:
		return Finding{Err: fmt.Errorf("through the proxy %s: %w", proxy.Host, err)}
	case api.Scheme == "http": // only a request would make the proxy go further
		return Finding{Note: fmt.Sprintf("the proxy %s takes connections", proxy.Host)}
	}
	return Finding{Note: "its host takes connections through the proxy " + proxy.Host}
}

func connectThrough(ctx context.Context, proxy *url.URL, scheme, address string, settings *tls.Config) error {
	tunnelled := errors.New("the tunnel is open")
	transport := &http.Transport{
		Proxy: http.ProxyURL(proxy), TLSClientConfig: settings.Clone(),
		OnProxyConnectResponse: func(_ context.Context, _ *url.URL, _ *http.Request, reply *http.Response) error {
			if reply.StatusCode != http.StatusOK {
				return fmt.Errorf("it answered %d %s", reply.StatusCode, http.StatusText(reply.StatusCode))
			}
			return tunnelled
		},
	}
	conn, err := transport.NewClientConn(ctx, scheme, address)
	switch {
	case errors.Is(err, tunnelled):
		return nil
	case err != nil:
		return err
	}
	return conn.Close()
}
