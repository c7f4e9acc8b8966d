package connect

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"

	"github.com/paceline-go/paceline/internal/config"
	"github.com/paceline-go/paceline/queue/filequeue"
	"github.com/paceline-go/paceline/queue/kafkaqueue"
	"github.com/paceline-go/paceline/queue/sqsqueue"
)

// fewReceives is the maxReceiveCount below which a few deploys can dead-letter a healthy event.
const fewReceives = 5

// Finding is what reaching one place showed. It takes no message from it and adds none.
type Finding struct {
	Note     string
	Warnings []string
	Err      error
}

// InspectSource reaches a pipeline's source. Only Kafka uses knownGroups, which may be nil.
func (c *Connector) InspectSource(ctx context.Context, p *config.Pipeline, knownGroups kafkaqueue.Memory) (f Finding) {
	switch from := p.From; {
	case from.SQS != nil:
		return c.inspectQueue(ctx, p)
	case from.Kafka != nil:
		return c.inspectTopic(ctx, from.Kafka, knownGroups)
	case from.File == "-":
		return Finding{Note: "standard input"}
	}
	f.Note = "no event is waiting"
	for m, err := range filequeue.Peek(c.File(p.From.File)) {
		if f.Err = err; err == nil {
			f.Note = "the next event is " + m.ID
		}
		break
	}
	if errors.Is(f.Err, fs.ErrNotExist) {
		f.Err = fmt.Errorf("%w: create it before the run", f.Err)
	}
	return f
}

func (c *Connector) inspectQueue(ctx context.Context, p *config.Pipeline) (f Finding) {
	q, err := c.SQS(p.From.SQS)
	if err != nil {
		return Finding{Err: err}
	}
	d, err := q.Describe(ctx)
	if err != nil {
		return Finding{Err: err}
	}
	f.Note = fmt.Sprintf("about %d events are waiting, and SQS deletes one after %v", d.Visible+d.Hidden, d.Retention)
	if d.MaxReceives > 0 && d.MaxReceives < fewReceives {
		f.Warnings = append(f.Warnings, fmt.Sprintf("its redrive policy allows only %d receives, and each restart costs a held event one: raise maxReceiveCount to %d or more", d.MaxReceives, fewReceives))
	}
	if d.KMSKey != "" && d.KMSKey != "alias/aws/sqs" {
		f.Warnings = append(f.Warnings, fmt.Sprintf("it is encrypted with the key %s, and only a real receive can show that kms:Decrypt on it is allowed", d.KMSKey))
	}
	if !strings.HasSuffix(q.Queue, ".fifo") {
		if err := canSend(ctx, q); err != nil {
			f.Warnings = append(f.Warnings, fmt.Sprintf("%v: the worker cannot set a tenant's backlog aside, or save an event on its last receive", err))
		}
	}
	// These calls name no real message, so they can only show whether they are allowed.
	id, handle := aws.String("0"), aws.String("check")
	_, deleteErr := q.Client.DeleteMessageBatch(ctx, &sqs.DeleteMessageBatchInput{QueueUrl: &q.Queue, Entries: []types.DeleteMessageBatchRequestEntry{{Id: id, ReceiptHandle: handle}}})
	_, extendErr := q.Client.ChangeMessageVisibilityBatch(ctx, &sqs.ChangeMessageVisibilityBatchInput{QueueUrl: &q.Queue, Entries: []types.ChangeMessageVisibilityBatchRequestEntry{{Id: id, ReceiptHandle: handle}}})
	f.Err = errors.Join(canReceive(ctx, q), denied("DeleteMessage", deleteErr), denied("ChangeMessageVisibility", extendErr))
	switch {
	case p.DeadLetter != nil:
	case d.DeadLetterQueue == "":
		f.Err = errors.Join(f.Err, errors.New("there is no place for dead letters: add dead_letter, or give the queue a redrive policy"))
	default:
		q.Queue = d.DeadLetterQueue
		f.Err = errors.Join(f.Err, canSend(ctx, q))
	}
	return f
}

func denied(action string, err error) error {
	if refusal, ok := errors.AsType[smithy.APIError](err); ok && strings.Contains(refusal.ErrorCode(), "AccessDenied") {
		return fmt.Errorf("the permission sqs:%s is missing", action)
	}
	return nil
}

// canReceive asks for more messages than a receive may. SQS refuses that, so no message loses a receive.
func canReceive(ctx context.Context, q sqsqueue.Config) error {
	out, err := q.Client.ReceiveMessage(ctx, &sqs.ReceiveMessageInput{QueueUrl: &q.Queue, MaxNumberOfMessages: 11, WaitTimeSeconds: 1})
	if _, answered := errors.AsType[smithy.APIError](err); answered {
		return denied("ReceiveMessage", err)
	} else if err != nil {
		return err
	}
	for _, m := range out.Messages { // from an emulator that has no such limit
		_, failed := q.Client.ChangeMessageVisibilityBatch(ctx, &sqs.ChangeMessageVisibilityBatchInput{
			QueueUrl: &q.Queue, Entries: []types.ChangeMessageVisibilityBatchRequestEntry{{Id: aws.String("0"), ReceiptHandle: m.ReceiptHandle}},
		})
		err = errors.Join(err, failed)
	}
	return err
}

func canSend(ctx context.Context, q sqsqueue.Config) error {
	_, err := q.Client.SendMessageBatch(ctx, &sqs.SendMessageBatchInput{QueueUrl: &q.Queue, Entries: []types.SendMessageBatchRequestEntry{}})
	_, missing := errors.AsType[*types.QueueDoesNotExist](err)
	if _, answered := errors.AsType[smithy.APIError](err); missing || !answered {
		return err
	}
	return denied("SendMessage on "+q.Queue, err)
}

// InspectSink reaches a place that is written to.
func (c *Connector) InspectSink(ctx context.Context, p *config.Place) Finding {
	var err error
	switch {
	case p.SQS != nil:
		var q sqsqueue.Config
		if q, err = c.SQS(p.SQS); err == nil {
			err = canSend(ctx, q)
		}
	case p.Kafka != nil:
		return c.inspectSinkTopic(ctx, p.Kafka)
	default:
		_, err = c.Sink(ctx, p, false)
	}
	return Finding{Note: "reached", Err: err}
}
