package upstream

import (
	"bytes"
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

const (
	masked = "***"
	// shortestSecret keeps a value such as "1" from being masked wherever it occurs.
	shortestSecret = 4
)

var sensitive = regexp.MustCompile(`(?i)auth|key|token|secret|pass|pwd|cookie|sig|credential|session|^code$`)

// Sensitive reports whether a header, parameter or variable of this name is taken to hold a secret.
func Sensitive(name string) bool { return sensitive.MatchString(name) }

// spellings returns the ways in which a reply may echo the secrets.
func spellings(secrets ...string) (all []string) {
	for _, secret := range secrets {
		if len(secret) >= shortestSecret {
			quoted, _ := json.Marshal(secret) // a string cannot fail
			inJSON := string(quoted[1 : len(quoted)-1])
			all = append(all, secret, url.QueryEscape(secret), url.PathEscape(secret), inJSON, strings.ReplaceAll(inJSON, "/", `\/`))
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

var credentialPart = regexp.MustCompile(`^[A-Za-z]+ |[\w-]+=("?[^=\s;,"][^\s;,"]*)|([^\s;,]+)`)

// credentialSpellings is spellings for a header's value: less a scheme such as "Bearer", and each value alone if it has pairs.
func credentialSpellings(value string) (all []string) {
	for _, m := range credentialPart.FindAllStringSubmatch(value, -1) {
		if part := strings.TrimPrefix(m[1]+m[2], `"`); len(part) >= 2*shortestSecret || m[1] == "" {
			all = append(all, spellings(part)...)
		} else {
			all = append(all, spellings(m[0])...) // too short to be told from other text without its name
		}
	}
	return all
}

func (c *Client) mask(a *account, text []byte) []byte {
	a.mu.Lock()
	rotated := a.rotated
	a.mu.Unlock()
	for _, secrets := range [][]string{a.secrets, rotated, c.secrets} {
		for _, secret := range secrets {
			if bytes.Contains(text, []byte(secret)) {
				text = bytes.ReplaceAll(text, []byte(secret), []byte(masked))
			}
		}
	}
	return text
}

// maskedError has the text of its cause without the secrets.
type maskedError struct {
	text  string
	cause error
}

func (e maskedError) Error() string { return e.text }
func (e maskedError) Unwrap() error { return e.cause }
