package rules

import (
	"crypto/sha256"
	"encoding/base64"
	"net/url"
)

// TenantKey returns the key of a tenant, or of the whole bucket for "".
func (c *Config) TenantKey(tenant string) string {
	if tenant == "" {
		return c.Prefix
	}
	return c.Prefix + ":t=" + Segment(tenant)
}

func (s *Layout) keys(prefix string, req *Request) []string {
	keys := make([]string, len(s.Scopes))
	for i := range s.Scopes {
		sc := &s.Scopes[i]
		keys[i] = prefix
		if sc.PerTenant {
			keys[i] += ":t=" + Segment(req.Tenant)
		}
		if sc.Key != "" {
			keys[i] += ":k." + Segment(sc.Key) + "=" + Segment(req.Keys[sc.Key])
		}
	}
	return keys
}

// Segment makes any text a short part of a key, distinct for distinct texts and free of separators.
func Segment(text string) string {
	const longest = 44
	if len(text) <= longest {
		if escaped := url.QueryEscape(text); len(escaped) <= longest {
			return escaped
		}
	}
	sum := sha256.Sum256([]byte(text))
	return "#" + base64.RawURLEncoding.EncodeToString(sum[:])
}
