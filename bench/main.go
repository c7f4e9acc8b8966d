// Command bench measures paceline beside its peers and prints tables in Markdown. It needs the
// servers of .ci/servers, Java 17 with Maven, and a machine that is doing nothing else.
//
//	eval "$(.ci/servers start)" && go -C bench run .
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"log"
	"os"
	"strings"
	"time"
)

var (
	only     = flag.String("only", "", "run only these parts, such as decisions,events")
	rounds   = flag.Int("rounds", 5, "runs of each contender")
	span     = flag.Duration("span", time.Second, "length of a timed run; a run against a cap takes three")
	plotPath = flag.String("plot", "../docs/calls.png", "where the plot of calls over time goes")
	ctx      = context.Background()
)

func main() {
	if role := os.Getenv(roleVariable); role != "" {
		playRole(role)
		return
	}
	flag.Parse()
	for _, part := range []struct {
		name string
		run  func()
	}{{"decisions", decisions}, {"fleet", fleets}, {"stores", otherStores}, {"events", events}, {"quota", quota}, {"plot", plotCalls}, {"waits", waits}, {"features", features}, {"jvm", jvm}} {
		if *only == "" || strings.Contains(*only, part.name) {
			fmt.Printf("\n### %s\n\n", part.name)
			part.run()
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func server(name string) string {
	address := os.Getenv("PACELINE_TEST_" + name)
	if address == "" {
		log.Fatalf(`PACELINE_TEST_%s is not set: run eval "$(.ci/servers start)"`, name)
	}
	return address
}

func uniqueName() string { return "bench_" + strings.ToLower(rand.Text()[:10]) }
