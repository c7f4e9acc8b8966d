package main

import (
	"log"
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/paceline-go/paceline/internal/testserver/redistest"
)

func Example() {
	server, err := redistest.Fake()
	if err != nil || os.Setenv("REDIS_ADDR", server.Addr()) != nil {
		log.Fatal(err)
	}
	defer server.Close()
	main()
	// Output:
	// call 1
	// call 2
	// call 3
	// call 4
	// call 5
}

func TestItLinksNoAWSKafkaOrSQLCode(t *testing.T) {
	packages, err := exec.Command("go", "list", "-deps", ".").Output()
	if found := regexp.MustCompile(`(?m)^.*(aws|kafka|pgx|mysql|database/sql$).*`).FindAll(packages, -1); err != nil || found != nil {
		t.Errorf("it links %s, %v", found, err)
	}
}
