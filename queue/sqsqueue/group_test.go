package sqsqueue

import (
	"context"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/tokens"
)

// groupRecorder notes the group of the last message sent. Not every emulator keeps it.
type groupRecorder struct {
	Client
	group *string
}

func (c *groupRecorder) SendMessageBatch(_ context.Context, in *sqs.SendMessageBatchInput, _ ...func(*sqs.Options)) (*sqs.SendMessageBatchOutput, error) {
	c.group = in.Entries[0].MessageGroupId
	return &sqs.SendMessageBatchOutput{}, nil
}

func TestAKeyIsTheGroupOnAStandardQueueToo(t *testing.T) {
	for key, want := range map[string]string{"acme": "acme", "not a group": ownGroup + tokens.Derive("not a group"), "": ""} {
		for _, body := range []string{"{}", "\x00 goes in an envelope"} {
			client := &groupRecorder{}
			err := NewSink(Config{Client: client, Queue: "q"}).Send(t.Context(), &queue.Message{Body: []byte(body), Key: []byte(key)})
			if got := aws.ToString(client.group); err != nil || got != want || key == "" && client.group != nil {
				t.Errorf("the key %q gave the group %q, want %q: %v", key, got, want, err)
			}
		}
	}
}
