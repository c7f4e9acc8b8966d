package kafkaqueue

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/paceline-go/paceline/internal/testserver/kafkatest"
)

func TestTLSAndSASL(t *testing.T) {
	t.Parallel()
	web := httptest.NewTLSServer(nil) // for its certificate
	defer web.Close()
	roots := x509.NewCertPool()
	roots.AddCert(web.Certificate())
	broker := kafkatest.Fake(t, kfake.SeedTopics(1, "t"), kfake.TLS(&tls.Config{Certificates: web.TLS.Certificates}), kfake.EnableSASL(),
		kfake.Superuser("PLAIN", "user", "right"), kfake.Superuser("SCRAM-SHA-512", "user", "right"))
	scrambled, _ := scram.Mechanism(scram.SHA512, "user", "right")
	for mechanism, admitted := range map[sasl.Mechanism]bool{
		plain.Mechanism{Username: "user", Password: "right"}: true, scrambled: true, plain.Mechanism{Username: "user", Password: "wrong"}: false,
	} {
		_, err := Config{Brokers: broker.ListenAddrs(), Topic: "t", TLS: &tls.Config{RootCAs: roots}, SASL: mechanism}.Backlog(t.Context())
		if (err == nil) != admitted {
			t.Errorf("%s: %v", mechanism.Name(), err)
		}
	}
}

func TestOAuthBearerSendsWhatRFC7628Says(t *testing.T) {
	mechanism := OAuthBearer(func(context.Context) (string, error) { return "abc", nil }, map[string]string{"logicalCluster": "x"})
	_, first, err := clientMechanism{mechanism}.Authenticate(t.Context(), "127.0.0.1:9092")
	if want := "n,,\x01auth=Bearer abc\x01logicalCluster=x\x01\x01"; string(first) != want || err != nil || mechanism.Name() != "OAUTHBEARER" {
		t.Errorf("%s sends %q, %v", mechanism.Name(), first, err)
	}
}

// AWS documents the login as the fields of a presigned GET of the broker's host. The SDK's signer makes that here; nothing is dialled.
func TestMSKIAMSignsAsTheAWSSDKDoes(t *testing.T) {
	const host = "b-1.orders.abc123.c2.kafka.eu-west-1.amazonaws.com"
	mechanism := MSKIAM(func(context.Context) (AWSKeys, error) { return AWSKeys{"id", "secret", "a+session/token="}, nil })
	_, first, err := clientMechanism{mechanism}.Authenticate(t.Context(), host+":9098")
	var fields map[string]string
	if err != nil || json.Unmarshal(first, &fields) != nil {
		t.Fatalf("it sends %q, %v", first, err)
	}
	signedAt, _ := time.Parse("20060102T150405Z", fields["x-amz-date"])
	request, _ := http.NewRequest(http.MethodGet, "kafka://"+host+"/?Action=kafka-cluster%3AConnect&X-Amz-Expires="+fields["x-amz-expires"], nil)
	credentials := aws.Credentials{AccessKeyID: "id", SecretAccessKey: "secret", SessionToken: "a+session/token="}
	signed, _, err := v4.NewSigner().PresignHTTP(t.Context(), credentials, request, fmt.Sprintf("%x", sha256.Sum256(nil)), "kafka-cluster", "eu-west-1", signedAt)
	address, _ := url.Parse(signed)
	if err != nil || !address.Query().Has("X-Amz-Signature") || fields["version"] != "2020_10_22" || fields["host"] != host || mechanism.Name() != "AWS_MSK_IAM" {
		t.Fatalf("%s sends %v, %v", mechanism.Name(), fields, err)
	}
	for name, want := range address.Query() {
		if got := fields[strings.ToLower(name)]; got != want[0] {
			t.Errorf("%s is %q, want %q", name, got, want[0])
		}
	}
}
