package redisstore_test

import (
	"testing"

	"github.com/jonboulle/clockwork"

	"github.com/paceline-go/paceline/internal/testserver/redistest"
	"github.com/paceline-go/paceline/throttle"
	"github.com/paceline-go/paceline/throttle/redisstore"
	"github.com/paceline-go/paceline/throttle/storetest"
)

func TestConformance(t *testing.T) {
	storetest.Run(t, func(t *testing.T, clock clockwork.Clock) throttle.Store {
		return redisstore.New(redistest.Client(t, redistest.URL(t)), redisstore.WithClock(clock))
	})
}
