package config

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
)

// Store is the address of a store.
type Store struct {
	// Kind is memory, redis, redis+cluster, redis+sentinel, postgres, mysql or dynamodb.
	Kind string
	// TLS is set by the scheme rediss.
	TLS bool
	// Hosts may be several, for a cluster or its sentinels. URL has the first.
	Hosts []string
	URL   *url.URL
}

// ParseStore reads a store's URL. An empty one is memory. No error repeats the text, which may hold a password.
func ParseStore(text string) (Store, error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(text), "://")
	s := Store{Kind: strings.ToLower(scheme), URL: &url.URL{}}
	if s.TLS = strings.HasPrefix(s.Kind, "rediss"); s.TLS {
		s.Kind = "redis" + s.Kind[len("rediss"):]
	}
	switch s.Kind {
	case "", "memory":
		return Store{Kind: "memory", URL: s.URL}, nil
	case "postgresql":
		s.Kind = "postgres"
	case "redis", "redis+cluster", "redis+sentinel", "postgres", "mysql", "dynamodb":
	default:
		return s, errors.New("it must be memory, or a URL that starts with redis://, rediss://, redis+cluster://, redis+sentinel://, postgres://, mysql:// or dynamodb://")
	}
	end := strings.IndexAny(rest+"/", "/?#")
	start := strings.LastIndex(rest[:end], "@") + 1
	s.Hosts = strings.Split(rest[start:end], ",")
	u, err := url.Parse(s.Kind + "://" + rest[:start] + s.Hosts[0] + rest[end:])
	if err != nil || strings.Contains(u.Path+u.Fragment, "@") || strings.Contains(u.RawQuery, "@") && !strings.Contains(u.RawQuery, "=") {
		return s, errors.New("it is not a URL: in a password, write / as %2F, # as %23, ? as %3F and % as %25")
	}
	s.URL = u
	switch {
	case u.Host == "" && s.Kind != "dynamodb" && s.Kind != "postgres":
		return s, fmt.Errorf("it has no host: write it like %s://127.0.0.1:6379", s.Kind)
	case s.Kind == "redis+sentinel" && len(u.Path) < 2 && !u.Query().Has("master_name"):
		return s, errors.New("it names no master: write it like redis+sentinel://host1:26379,host2:26379/mymaster")
	case s.Kind == "redis" && len(s.Hosts) > 1:
		return s, errors.New("several hosts need redis+cluster:// or redis+sentinel://")
	}
	return s, nil
}

// String names the store without its secrets.
func (s Store) String() string {
	if s.Kind == "memory" {
		return s.Kind
	}
	return s.Kind + "://" + strings.Join(s.Hosts, ",")
}
