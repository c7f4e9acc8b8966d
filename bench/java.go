package main

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// properties are the settings of a role of the Java in jvm/.
type properties map[string]any

func buildJava() {
	cmd := exec.Command("mvn", "-q", "-B", "-f", "jvm/pom.xml", "compile")
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	check(cmd.Run())
}

// java returns the command for a role. Its heap is small, since by default a JVM may fill a quarter of the machine.
func java(role string, settings properties, options ...string) *exec.Cmd {
	classpath := "jvm/target/classes:" + strings.TrimSpace(string(must(os.ReadFile("jvm/target/classpath"))))
	arguments := []string{"-cp", classpath, "-Xmx64m", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-Dredis=" + server("REDIS")}
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		arguments = append(arguments, fmt.Sprintf("-D%s=%v", name, settings[name]))
	}
	cmd := exec.Command("java", slices.Concat(arguments, options, []string{"bench.Main", role})...)
	cmd.Stderr = os.Stderr
	return cmd
}

// javaLimiters are the limiters whose callers are in Java, with the thousandths of a cap that each is set to.
var javaLimiters = map[string]int{"Bucket4j": 1000, "Bucket4j, under the cap": 985}

// inJava returns the command for the same caller in Java. It has threads to spare, since each makes its own
// call, and only the quick compiler, so that no long compilation holds up a call.
func (c *caller) inJava() *exec.Cmd {
	return java("call", properties{
		"api": c.URL, "threads": 2 * c.Goroutines, "span": c.Span.Milliseconds(), "sun.net.httpserver.nodelay": true,
		"key": c.Limit.Name, "tokens": c.Limit.N * javaLimiters[c.Limiter] / 1000, "period": c.Limit.Period.Milliseconds(), "burst": c.Limit.Burst,
	}, "-XX:TieredStopAtLevel=1")
}
