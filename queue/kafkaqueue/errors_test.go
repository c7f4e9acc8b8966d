package kafkaqueue

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/segmentio/kafka-go/sasl/plain"

	"github.com/paceline-go/paceline/internal/testserver"
)

func TestALoginAtAPortThatTakesNoneSaysSo(t *testing.T) {
	testserver.Need(t, "KAFKA") // kfake only hangs up
	r := newRig(t)
	r.config.SASL = plain.Mechanism{Username: "user", Password: "right"}
	if err := r.config.CheckRead(t.Context()); !strings.Contains(fmt.Sprint(err), "takes no SASL") {
		t.Errorf("got %v", err)
	}
}

func TestAnAddressThatNeverAnswersSaysSo(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := (Config{Brokers: []string{silent.Addr().String()}, Topic: "t"}).CheckRead(ctx); !strings.Contains(fmt.Sprint(err), "no Kafka broker answered") {
		t.Errorf("got %v", err)
	}
}
