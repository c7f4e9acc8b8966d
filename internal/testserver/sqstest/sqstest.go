// Package sqstest gives a test SQS: the endpoint at PACELINE_TEST_SQS or PACELINE_TEST_SQS_FIFO, or
// else a server in the process that speaks SQS's JSON protocol.
package sqstest

import (
	"cmp"
	"context"
	"fmt"
	"net/http/httptest"
	"os"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/paceline-go/paceline/internal/testserver"
)

// Server is a place to create queues.
type Server struct {
	Client   *sqs.Client
	Endpoint string
	fifo     bool
}

// Connect returns the server for standard or for FIFO queues.
func Connect(t testing.TB, fifo bool) Server {
	t.Helper()
	endpoint := testserver.Address(t, "SQS")
	if fifo {
		endpoint = testserver.Address(t, "SQS_FIFO")
	}
	if endpoint == "" {
		server := httptest.NewServer(&fake{queues: map[string]*fakeQueue{}})
		t.Cleanup(server.Close)
		endpoint = server.URL
	}
	return Server{sqs.New(sqs.Options{BaseEndpoint: &endpoint, Region: Region(), Credentials: Credentials()}), endpoint, fifo}
}

// Region returns AWS_REGION, or a default.
func Region() string { return cmp.Or(os.Getenv("AWS_REGION"), "us-east-1") }

// Credentials returns the keys in the environment, or dummy ones.
func Credentials() aws.CredentialsProvider {
	return credentials.NewStaticCredentialsProvider(
		cmp.Or(os.Getenv("AWS_ACCESS_KEY_ID"), "test"), cmp.Or(os.Getenv("AWS_SECRET_ACCESS_KEY"), "test"), os.Getenv("AWS_SESSION_TOKEN"))
}

// Env returns the variables that point a process's AWS clients at the server.
func (s Server) Env() []string {
	keys, _ := Credentials().Retrieve(context.Background()) // static ones cannot fail
	return []string{
		"AWS_ENDPOINT_URL_SQS=" + s.Endpoint, "AWS_REGION=" + Region(), "AWS_EC2_METADATA_DISABLED=true",
		"AWS_ACCESS_KEY_ID=" + keys.AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + keys.SecretAccessKey,
	}
}

// Create makes a queue that lasts as long as the test, and returns its URL.
func (s Server) Create(t testing.TB, attributes map[string]string) string {
	t.Helper()
	name := testserver.Name()
	if s.fifo {
		name, attributes["FifoQueue"] = name+".fifo", "true"
	}
	out, err := s.Client.CreateQueue(t.Context(), &sqs.CreateQueueInput{QueueName: &name, Attributes: attributes})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_, _ = s.Client.DeleteQueue(context.WithoutCancel(t.Context()), &sqs.DeleteQueueInput{QueueUrl: out.QueueUrl})
	})
	return *out.QueueUrl
}

// CreateWithDeadLetters makes a queue with a redrive policy, and the queue that it names.
func (s Server) CreateWithDeadLetters(t testing.TB, visibilitySeconds, maxReceives int) (url, dead string) {
	t.Helper()
	dead = s.Create(t, map[string]string{"VisibilityTimeout": "30"})
	out, err := s.Client.GetQueueAttributes(t.Context(), &sqs.GetQueueAttributesInput{QueueUrl: &dead, AttributeNames: []types.QueueAttributeName{"QueueArn"}})
	if err != nil {
		t.Fatal(err)
	}
	return s.Create(t, map[string]string{
		"VisibilityTimeout": fmt.Sprint(visibilitySeconds),
		"RedrivePolicy":     fmt.Sprintf(`{"deadLetterTargetArn":%q,"maxReceiveCount":"%d"}`, out.Attributes["QueueArn"], maxReceives),
	}), dead
}
