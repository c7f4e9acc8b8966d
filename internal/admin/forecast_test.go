package admin

import (
	"testing"

	"github.com/paceline-go/paceline/consumer"
)

func TestReplacedEventsMakeEachCallGoFurther(t *testing.T) {
	w := &watch{samples: []sample{{counts: consumer.Counts{Done: 5, Replaced: 5}}}}
	if got := w.eventsPerSent(); got != 1 {
		t.Errorf("with nothing sent lately, got %v", got)
	}
	w.samples = append(w.samples, sample{counts: consumer.Counts{Done: 14, Dead: 1, Replaced: 195}})
	if got := w.eventsPerSent(); got != 20 {
		t.Errorf("with 190 replaced by 10, got %v", got)
	}
}
