package filequeue

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/paceline-go/paceline/queue"
)

// ErrOtherDestination is matched by the error of a run whose file has events that were sent somewhere else.
var ErrOtherDestination = errors.New("the progress is for another destination")

// Start says what a run does with the progress of earlier runs. The zero value goes on from it,
// unless it is for another destination.
type Start int

const (
	// Restart discards the progress, so every line is sent again with a new token.
	Restart Start = iota + 1
	// Resume goes on from the progress whatever its destination, and records the new one.
	Resume
)

// Destination says where the events of each tenant go, such as an API's URL. The key "" is for
// every tenant that is not listed. Only the tenants, and the scheme, host and port of the URLs among
// a text's words, are stored readably; each text is stored as a salted hash. Leave out credentials that rotate.
type Destination map[string]string

// Matches reports whether two destinations have a tenant in common, and agree on all such tenants.
// So tenants may come and go.
func (d Destination) Matches(other Destination) bool {
	shared := false
	for _, tenants := range []Destination{d, other} {
		for tenant := range tenants {
			a, b := cmp.Or(d[tenant], d[""]), cmp.Or(other[tenant], other[""])
			if a == "" || b == "" {
				continue
			}
			if a != b {
				return false
			}
			shared = true
		}
	}
	return shared
}

// storedDestination is a Destination in a progress file. A path or a query may hold a secret, so only origins are readable.
type storedDestination struct {
	Origins string      `json:"origins,omitempty"`
	Hashes  Destination `json:"hashes"`
}

func (d Destination) stored(run string) storedDestination {
	var origins []string
	hashes := Destination{}
	for tenant, text := range d {
		for word := range strings.FieldsSeq(text) {
			address, err := url.Parse(word)
			if err == nil && address.Scheme != "" && address.Host != "" {
				origins = append(origins, address.Scheme+"://"+address.Host)
			}
		}
		hash := hmac.New(sha256.New, []byte(run))
		hash.Write([]byte(text))
		hashes[tenant] = hex.EncodeToString(hash.Sum(nil)[:12])
	}
	slices.Sort(origins)
	return storedDestination{strings.Join(slices.Compact(origins), ", "), hashes}
}

// recordDestination notes where this run's events go. It remembers the tenants that have left, since they may return.
func (p *progress) recordDestination(d Destination) {
	if len(d) == 0 {
		return
	}
	was, is := p.Destination, d.stored(p.Run)
	if p.finished() > 0 && was.Hashes.Matches(is.Hashes) {
		maps.Copy(was.Hashes, is.Hashes)
		is.Hashes = was.Hashes
	}
	p.Destination = is
}

// checkDestination refuses progress that would skip events which the run's destination never got.
// With no event finished nothing is skipped, so a mistyped URL can simply be corrected.
func (p *progress) checkDestination(c Config) error {
	was, is := p.Destination, c.Destination.stored(p.Run)
	if len(is.Hashes) == 0 || c.Start != 0 || p.finished() == 0 || len(was.Hashes) == 0 || was.Hashes.Matches(is.Hashes) {
		return nil
	}
	const unnamed = "a destination that is not a URL"
	now := cmp.Or(is.Origins, unnamed)
	if was.Origins != "" && was.Origins == is.Origins {
		now = "another path, query, method or tenant there"
	}
	return fmt.Errorf("%s: %w: %d of its events went to %s, and this run is for %s",
		c.Path, ErrOtherDestination, p.finished(), cmp.Or(was.Origins, unnamed), now)
}

// CheckDestination returns the error matching ErrOtherDestination that Open would return, or nil.
// It changes nothing, and leaves every other failure to Open.
func (c Config) CheckDestination() error {
	p, err := loadProgress(c.progressPath())
	mismatch := err == nil && p.checkDestination(c) != nil
	if !mismatch || !c.KeepsProgress() {
		return nil
	}
	// Only the content shows whether the progress is this file's.
	err = peek(c, func(*queue.Message, error) bool { return false })
	if errors.Is(err, ErrOtherDestination) {
		return err
	}
	return nil
}
