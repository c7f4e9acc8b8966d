// Package simulation holds only tests. They run a fleet of consumers, a broker, a
// store and an HTTP API on virtual time, under a seeded schedule of faults, and
// check the guarantees in docs/guarantees.md. Calls go through upstream.Client and
// net/http, over connections in memory.
//
//	go test ./internal/simulation -seeds 10000
//	go test ./internal/simulation -seed 17 -count 20
//	go test ./internal/simulation -seed 17 -v -timeline
//	go test ./internal/simulation -no-postponing   # must fail
//
// A seed fixes the fleet, the events and the faults. The order of goroutines that
// wake at one instant, and the jitter of backoffs, still vary, hence -count.
package simulation
