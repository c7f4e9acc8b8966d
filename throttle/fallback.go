package throttle

import "github.com/paceline-go/paceline/throttle/internal/rules"

// Fallback is what a Bucket does while its store is down.
type Fallback struct{ spec rules.Fallback }

// FailOpen grants every request while the store is down. A store that hangs counts as down after
// Config.StoreTimeout, so until then a caller with a shorter timeout gets ErrStoreDown.
func FailOpen() Fallback { return Fallback{rules.Fallback{Chosen: true, Open: true, Share: 1}} }

// LocalShare lets this process use the given share of each limit, above 0 and up to 1, while the
// store is down.
func LocalShare(share float64) Fallback { return Fallback{rules.Fallback{Chosen: true, Share: share}} }
