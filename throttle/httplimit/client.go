package httplimit

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// Header returns a Config.Client that tells clients apart by a header, such as an API key. The value
// is hashed, so it never reaches the store. Check the key first: a made-up one gets a fresh quota.
func Header(name string) func(*http.Request) string {
	return func(r *http.Request) string {
		value := r.Header.Get(name)
		if value == "" {
			return ""
		}
		sum := sha256.Sum256([]byte(value))
		return hex.EncodeToString(sum[:16])
	}
}

func (c *Config) client(r *http.Request) string {
	if c.Client != nil {
		if name := c.Client(r); name != "" {
			return name
		}
	}
	ip := parseAddress(r.RemoteAddr)
	// Each proxy appends its peer, so only the end of the list, up to the first stranger, is sure.
	for hops := strings.Join(r.Header.Values("X-Forwarded-For"), ","); hops != "" && c.trusts(ip); {
		comma := strings.LastIndexByte(hops, ',')
		hop := parseAddress(strings.TrimSpace(hops[comma+1:]))
		if !hop.IsValid() {
			break
		}
		ip, hops = hop, hops[:max(0, comma)]
	}
	if ip.Is6() {
		return netip.PrefixFrom(ip, 64).Masked().String()
	}
	return ip.String()
}

func (c *Config) trusts(ip netip.Addr) bool {
	return slices.ContainsFunc(c.TrustedProxies, func(p netip.Prefix) bool { return p.Contains(ip) })
}

func parseAddress(text string) netip.Addr {
	withPort, err := netip.ParseAddrPort(text)
	ip := withPort.Addr()
	if err != nil {
		ip, _ = netip.ParseAddr(text)
	}
	return ip.Unmap().WithZone("")
}
