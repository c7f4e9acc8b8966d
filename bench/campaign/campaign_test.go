//go:build linux

package campaign

import (
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/workertest"
)

var (
	campaign = flag.Bool("faults", false, "run the campaign, which takes about twenty minutes")
	soak     = flag.Duration("soak", 0, "run the soak for this long")
)

func needCampaign(t *testing.T) {
	t.Helper()
	if !*campaign {
		t.Skip("give -faults")
	}
}

func TestFaults(t *testing.T) {
	needCampaign(t)
	t.Parallel()
	const rate = 800
	crashes, brokerFaults := []fault{kill, kill, freeze}, []fault{broker(cut), broker(delay), broker(blackHole)}
	table := "| source, store | faults | injected | events | lost | changed tokens | repeats | of those, with no fault near | 429s |\n|---|---|--:|--:|--:|--:|--:|--:|--:|\n"
	for _, s := range []struct {
		source, store, what string
		setting             setting
		faults              []fault
		count, events       int
		forgets             bool // the store loses data, so 100 ms of calls may be refused each time
	}{
		{"file", "Redis", "kill -9, freeze, full disk", proxiedRedis, append(crashes, fullDisk), 12, 36_000, false},
		{"SQS", "Redis", "kill -9, freeze; broker cut, delayed, black-holed", proxiedRedis, append(crashes, brokerFaults...), 18, 45_000, false},
		{"Kafka", "Redis", "kill -9, freeze; broker cut, delayed, black-holed", proxiedRedis, append(crashes, brokerFaults...), 18, 48_000, false},
		{"Kafka", "Redis", "store cut, delayed, black-holed; full disk", proxiedRedis, []fault{store(cut), store(delay), store(blackHole), fullDisk}, 16, 33_000, false},
		{"3 Kafka brokers", "Redis", "each stopped and started in turn", proxiedRedis, []fault{restartKafka}, 6, 60_000, false},
		{"3 Kafka brokers", "Redis", "kill -9 of a leader, and of the coordinator", proxiedRedis, []fault{killLeader, killCoordinator}, 4, 70_000, false},
		{"SQS", "Redis", "the API hangs, drips, resets, answers with 4 GB", proxiedRedis, []fault{api(hang), api(drip), api(reset), api(gigabytes)}, 16, 20_000, false},
		{"file", "Redis", "flush, restart empty", forgetfulRedis, nil, 10, 15_000, true},
		{"file", "Sentinel", "failover", sentinel, nil, 3, 24_000, true},
		{"file", "Cluster", "slot move", cluster, nil, 8, 12_000, false},
		{"file", "PostgreSQL", "restart", postgres, nil, 4, 9000, false},
		{"file", "MariaDB", "restart", mariaDB, nil, 4, 9000, false},
	} {
		t.Run(s.source+" "+s.store, func(t *testing.T) {
			f := newFleet(t, s.source, rate)
			url, own := s.setting(f)
			f.configure(url, "", "")
			f.send(s.events)
			for i := range workers {
				f.start(i)
			}
			injected := 0
			for faults := slices.Concat(own, s.faults); injected < s.count; injected++ {
				// Each fault hits a fleet that is at work.
				calls := f.api.Counts().Calls
				if f.api.Counts().Unique > s.events-2*rate {
					break
				}
				testserver.Eventually(t, "the work goes on", func() bool { return f.api.Counts().Calls > calls+rate })
				faults[injected%len(faults)](f)
			}
			o := f.finish()
			if o.throttled > 0 && (!s.forgets || o.throttled > injected*rate/10) {
				t.Errorf("%d calls were over the cap", o.throttled)
			}
			table += fmt.Sprintf("| %s, %s | %s | %d | %d | %d | %d | %d | %d | %d |\n", s.source, s.store, s.what, injected, s.events, o.lost, o.changedTokens, o.repeats, o.unexcused, o.throttled)
		})
	}
	fmt.Print(table)
}

// TestSoak feeds a fleet ever new tenants, with a fault each minute, and compares the end of its life with the start.
func TestSoak(t *testing.T) {
	if *soak == 0 {
		t.Skip("give -soak")
	}
	t.Parallel()
	const rate, step = 100, 15 * time.Second
	f := newFleet(t, "Kafka", rate)
	url, _ := proxiedRedis(f)
	f.configure(url, "{rate: 5/s, per: tenant}, concurrency: 50", "tenant: body.tenant, results: {file: results.jsonl}")
	for i := range workers {
		f.start(i)
		f.processes[i].Await("serving the status page")
	}
	faults, series := []fault{store(cut), api(hang), broker(cut), store(blackHole), api(reset)}, map[string][]float64{}
	for i, end := 0, time.Now().Add(*soak); time.Now().Before(end); i++ {
		next := time.After(step)
		f.send(rate * int(step.Seconds()) * 8 / 10)
		if time.Sleep(step / 3); i%4 == 3 {
			faults[i/4%len(faults)](f)
		}
		<-next
		for _, name := range []string{"go_goroutines", "process_resident_memory_bytes"} {
			series[name] = append(series[name], f.metric(name))
		}
	}
	fmt.Printf("soak of %v: %d events, %+v\n", *soak, f.sent, f.finish())
	for name, values := range series {
		quarter := len(values) / 4
		median := func(part []float64) float64 { return slices.Sorted(slices.Values(part))[quarter/2] }
		early, late := median(values[quarter:2*quarter]), median(values[len(values)-quarter:])
		if fmt.Printf("%s for a worker: %.0f in the second quarter, %.0f in the last\n", name, early, late); late > 1.2*early {
			t.Errorf("%s grew: %v", name, values)
		}
	}
}

// metric returns the workers' mean.
func (f *fleet) metric(name string) (mean float64) {
	for _, p := range f.processes {
		page := workertest.Get(regexp.MustCompile(`http://[\d.:]+`).FindString(p.Output()) + "/metrics")
		value, err := strconv.ParseFloat(regexp.MustCompile(`\n` + name + ` (\S+)`).FindStringSubmatch(page)[1], 64)
		f.must(err)
		mean += value / workers
	}
	return mean
}
