package verdict_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/paceline-go/paceline/verdict"
)

func ExampleOf() {
	refused := &verdict.Error{Kind: verdict.Throttled, Wait: 2 * time.Second}
	for _, err := range []error{nil, errors.New("502"), context.DeadlineExceeded, fmt.Errorf("upsert: %w", refused)} {
		v := verdict.Of(err)
		fmt.Println(v.Kind, v.Wait, v.Err)
	}
	// Output:
	// done 0s <nil>
	// retry 0s 502
	// unknown 0s context deadline exceeded
	// throttled 2s upsert: throttled
}
