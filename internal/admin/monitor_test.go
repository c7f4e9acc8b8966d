package admin

import (
	"fmt"
	"strings"
	"testing"

	"github.com/paceline-go/paceline/consumer"
	"github.com/paceline-go/paceline/internal/config"
	"github.com/paceline-go/paceline/internal/pipeline"
	"github.com/paceline-go/paceline/throttle"
)

func TestTheReportCountsWhatIsReplacedOrSetAside(t *testing.T) {
	w := &watch{Pipeline: &pipeline.Pipeline{Config: &config.Pipeline{}}, backlog: new(int64(100)), bucket: throttle.Status{Rate: 1}}
	r := w.report(consumer.Status{
		Counts: consumer.Counts{Done: 1, Replaced: 9, Postponed: 50}, SetAside: 40, CannotSetAside: "allow sqs:SendMessage",
		Tenants: []consumer.TenantStatus{{Name: "acme", Held: 2, SetAside: 40}},
	})
	if *r.Backlog != 90 || r.SetAside != 40 || r.Tenants[0].SetAside != 40 || !strings.Contains(fmt.Sprint(r.Warnings), "sqs:SendMessage") {
		t.Errorf("got a backlog of %d in %+v", *r.Backlog, r)
	}
}
