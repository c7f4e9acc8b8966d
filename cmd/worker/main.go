// Command worker drains SQS, Kafka or a file into a rate-capped API. Run it with --help.
package main

import (
	"os"

	"github.com/paceline-go/paceline/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
