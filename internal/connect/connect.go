// Package connect opens the stores, sources and sinks that a configuration names.
package connect

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/paceline-go/paceline/internal/config"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/filequeue"
	"github.com/paceline-go/paceline/queue/kafkaqueue"
	"github.com/paceline-go/paceline/queue/sqsqueue"
)

// StdinName names the events of standard input, and so their dead letters.
const StdinName = "stdin"

// Connector makes clients. AWS settings are read once for each region, and only if they are needed.
type Connector struct {
	stdin       io.Reader
	awsByRegion sync.Map // of func() (aws.Config, error)
}

// New returns a Connector that reads the file "-" from stdin.
func New(stdin io.Reader) *Connector { return &Connector{stdin: stdin} }

// SQS returns the driver's settings for a queue. The region is the one in its URL, if that names one.
func (c *Connector) SQS(q *config.SQS) (sqsqueue.Config, error) {
	address, _ := url.Parse(q.Queue) // the configuration was checked
	settings, err := c.awsIn(regionOf(address.Host))
	if err != nil {
		return sqsqueue.Config{}, fmt.Errorf("reading the AWS settings: %w", err)
	}
	if settings.Region == "" {
		return sqsqueue.Config{}, config.Mistakes{"set AWS_REGION: the queue's URL names no region"}
	}
	return sqsqueue.Config{Client: sqs.NewFromConfig(settings), Queue: q.Queue, KeepSNSEnvelope: q.KeepSNSEnvelope}, nil
}

// File returns the driver's settings for a file.
func (c *Connector) File(path string) filequeue.Config {
	if path == "-" {
		return filequeue.Config{Path: StdinName, Input: c.stdin}
	}
	return filequeue.Config{Path: path}
}

// Source returns a source that is not yet open. Only a file uses destination and start, and is refused now if they do not fit its progress.
// Only Kafka uses knownGroups, which may be nil.
func (c *Connector) Source(p *config.Place, destination filequeue.Destination, start filequeue.Start, knownGroups kafkaqueue.Memory) (queue.Source, error) {
	switch {
	case p.SQS != nil:
		settings, err := c.SQS(p.SQS)
		return sqsqueue.NewSource(settings), err
	case p.Kafka != nil:
		topic := c.Kafka(p.Kafka)
		topic.KnownGroups = knownGroups
		return kafkaqueue.NewSource(topic), nil
	}
	settings := c.File(p.File)
	settings.Destination, settings.Start = destination, start
	return filequeue.NewSource(settings), settings.CheckDestination()
}

// Sink returns a sink. With plain set, a file gets bodies alone. A file that cannot be written is refused now.
func (c *Connector) Sink(ctx context.Context, p *config.Place, plain bool) (queue.Sink, error) {
	switch {
	case p.SQS != nil:
		settings, err := c.SQS(p.SQS)
		return sqsqueue.NewSink(settings), err
	case p.Kafka != nil:
		return kafkaqueue.NewSink(c.Kafka(p.Kafka)), nil
	}
	sink := filequeue.NewSink(filequeue.SinkConfig{Path: p.File, Plain: plain})
	return sink, sink.Check(ctx)
}
