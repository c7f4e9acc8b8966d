// Package sqsqueue reads and writes Amazon SQS queues, standard and FIFO, through the caller's own client.
package sqsqueue

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"golang.org/x/sync/errgroup"

	"github.com/paceline-go/paceline/internal/awsclient"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/tokens"
)

const (
	batchSize = 10
	// callTimeout bounds a call, for which the SDK has no limit of its own.
	callTimeout = 10 * time.Second
	// parallel is the most batch calls that one method has in flight.
	parallel = 16
)

// Client is the part of *sqs.Client that the package uses.
type Client interface {
	GetQueueAttributes(context.Context, *sqs.GetQueueAttributesInput, ...func(*sqs.Options)) (*sqs.GetQueueAttributesOutput, error)
	ReceiveMessage(context.Context, *sqs.ReceiveMessageInput, ...func(*sqs.Options)) (*sqs.ReceiveMessageOutput, error)
	ChangeMessageVisibilityBatch(context.Context, *sqs.ChangeMessageVisibilityBatchInput, ...func(*sqs.Options)) (*sqs.ChangeMessageVisibilityBatchOutput, error)
	DeleteMessageBatch(context.Context, *sqs.DeleteMessageBatchInput, ...func(*sqs.Options)) (*sqs.DeleteMessageBatchOutput, error)
	SendMessageBatch(context.Context, *sqs.SendMessageBatchInput, ...func(*sqs.Options)) (*sqs.SendMessageBatchOutput, error)
}

func keepReplies(o *sqs.Options) { o.HTTPClient = awsclient.KeepReplies(o.HTTPClient) }

// Config describes a Source or a Sink.
type Config struct {
	Client Client
	// Queue is the queue's URL.
	Queue string
	// KeepSNSEnvelope makes a Source hand out an SNS notification whole, and not the message inside it.
	KeepSNSEnvelope bool
	// IDs stamps the messages of a Sink. Default: random.
	IDs tokens.Generator
}

func (c Config) name() string { return "SQS queue " + path.Base(c.Queue) }

func (c Config) fifo() bool { return strings.HasSuffix(c.Queue, ".fifo") }

// failure names the queue in err, and marks one that no retry can mend.
func (c Config) failure(err error) error {
	if err == nil {
		return nil
	}
	err = fmt.Errorf("%s: %w", c.name(), err)
	if _, gone := errors.AsType[*types.QueueDoesNotExist](err); gone {
		return queue.Fatal(err)
	}
	return err
}

// Description is what SQS says about a queue. Its counts are approximate.
type Description struct {
	Visibility, Retention time.Duration
	// Visible messages can be received. Hidden ones are in flight or delayed.
	Visible, Hidden int64
	// DeadLetterQueue is the URL of the queue that the redrive policy names, if there is one.
	DeadLetterQueue string
	MaxReceives     int
	// KMSKey names the KMS key that encrypts the queue, if one does.
	KMSKey string
}

// Describe asks SQS about the queue.
func (c Config) Describe(ctx context.Context) (Description, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	out, err := c.Client.GetQueueAttributes(ctx, &sqs.GetQueueAttributesInput{
		QueueUrl: &c.Queue, AttributeNames: []types.QueueAttributeName{types.QueueAttributeNameAll},
	}, keepReplies)
	if err != nil {
		return Description{}, c.failure(err)
	}
	number := func(name string) int64 {
		n, _ := strconv.ParseInt(out.Attributes[name], 10, 64)
		return n
	}
	d := Description{
		Visibility: time.Duration(number("VisibilityTimeout")) * time.Second,
		Retention:  time.Duration(number("MessageRetentionPeriod")) * time.Second,
		Visible:    number("ApproximateNumberOfMessages"),
		Hidden:     number("ApproximateNumberOfMessagesNotVisible") + number("ApproximateNumberOfMessagesDelayed"),
		KMSKey:     out.Attributes["KmsMasterKeyId"],
	}
	var policy struct {
		DeadLetterTargetArn string
		MaxReceiveCount     json.Number
	}
	if json.Unmarshal([]byte(out.Attributes["RedrivePolicy"]), &policy) == nil && policy.DeadLetterTargetArn != "" {
		// It must be in the same account and region, so only the name differs.
		arn := policy.DeadLetterTargetArn
		d.DeadLetterQueue = strings.TrimSuffix(c.Queue, path.Base(c.Queue)) + arn[strings.LastIndex(arn, ":")+1:]
		d.MaxReceives, _ = strconv.Atoi(policy.MaxReceiveCount.String())
	}
	return d, nil
}

// entryError is the failure of one entry in a batch call that succeeded as a whole.
type entryError struct{ types.BatchResultErrorEntry }

func (e entryError) Error() string { return aws.ToString(e.Code) + ": " + aws.ToString(e.Message) }

// batchCall makes one call for the entries with these indexes, and returns those that failed.
type batchCall func(ctx context.Context, indexes []int) ([]types.BatchResultErrorEntry, error)

func entryID(index int) *string { return aws.String(strconv.Itoa(index)) }

// callEach makes a call for each batch, several at once, and notes each entry's failure in outcomes.
func (c Config) callEach(ctx context.Context, batches [][]int, outcomes queue.Errors, call batchCall) {
	var group errgroup.Group
	group.SetLimit(parallel)
	for _, indexes := range batches {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, callTimeout)
			defer cancel()
			failed, err := call(ctx, indexes)
			for _, i := range indexes {
				outcomes[i] = c.failure(err)
				for _, entry := range failed {
					if aws.ToString(entry.Id) == *entryID(i) {
						outcomes[i] = c.failure(entryError{entry})
					}
				}
			}
			return nil
		})
	}
	_ = group.Wait() // the failures are in outcomes
}
