package connect

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"go.uber.org/zap"

	"github.com/paceline-go/paceline/internal/config"
	"github.com/paceline-go/paceline/internal/testserver/sqstest"
	"github.com/paceline-go/paceline/queue"
	"github.com/paceline-go/paceline/queue/sqsqueue"
)

// useAWS points every AWS client at endpoint, with dummy keys and no other setting.
func useAWS(t *testing.T, endpoint string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "")
		}
	}
	none := filepath.Join(t.TempDir(), "none")
	for name, value := range map[string]string{
		"AWS_ENDPOINT_URL": endpoint, "AWS_EC2_METADATA_DISABLED": "true", "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test",
		"AWS_ENDPOINT_URL_STS": endpoint, // the client that fetches credentials ignores AWS_ENDPOINT_URL
		"AWS_CONFIG_FILE":      none, "AWS_SHARED_CREDENTIALS_FILE": none,
	} {
		t.Setenv(name, value)
	}
}

func serveAWS(t *testing.T, handler http.HandlerFunc) {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	useAWS(t, server.URL)
}

func TestWebIdentityNeedsNoRegionButTheQueues(t *testing.T) {
	var signature atomic.Value
	serveAWS(t, func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("Action") == "AssumeRoleWithWebIdentity" {
			fmt.Fprint(w, `<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
				<AccessKeyId>assumed</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken>
				<Expiration>2100-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`)
			return
		}
		signature.Store(r.Header.Get("Authorization"))
		fmt.Fprint(w, "{}")
	})
	token := filepath.Join(t.TempDir(), "token")
	err := os.WriteFile(token, []byte("token"), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "")
	t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", token)
	t.Setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/worker")

	for _, usual := range []string{"", "us-west-2"} {
		t.Setenv("AWS_REGION", usual)
		connector := New(nil)
		for host, region := range map[string]string{
			"sqs.eu-west-1.amazonaws.com": "eu-west-1", "sqs.cn-north-1.amazonaws.com.cn": "cn-north-1",
			"sqs-fips.us-east-2.amazonaws.com": "us-east-2", "sqs.eu-north-1.api.aws": "eu-north-1",
			"vpce-1a2b-3c4d.sqs.us-gov-west-1.vpce.amazonaws.com": "us-gov-west-1", "ap-south-1.queue.amazonaws.com": "ap-south-1",
		} {
			signature.Store("")
			q, err := connector.SQS(&config.SQS{Queue: "https://" + host + "/123456789012/q"})
			if err == nil {
				_, err = q.Describe(t.Context())
			}
			got := signature.Load().(string)
			if err != nil || !strings.Contains(got, "Credential=assumed/") || !strings.Contains(got, "/"+region+"/sqs/") {
				t.Errorf("with AWS_REGION=%q, %s was signed %q: %v", usual, host, got, err)
			}
		}
	}
}

func inspect(t *testing.T, url string) Finding {
	return New(nil).InspectSource(t.Context(), &config.Pipeline{
		From: &config.Place{SQS: &config.SQS{Queue: url}}, DeadLetter: &config.Place{File: "dead.jsonl"},
	}, nil)
}

func TestCheckNamesEachMissingPermissionOfTheSource(t *testing.T) {
	for _, action := range []string{"ReceiveMessage", "DeleteMessage", "ChangeMessageVisibility"} {
		serveAWS(t, func(w http.ResponseWriter, r *http.Request) {
			if strings.Contains(r.Header.Get("X-Amz-Target"), action) {
				http.Error(w, `{"__type":"com.amazon.coral.service#AccessDeniedException"}`, http.StatusForbidden)
				return
			}
			fmt.Fprint(w, "{}")
		})
		f := inspect(t, "https://sqs.eu-west-1.amazonaws.com/1/q")
		if fmt.Sprint(f.Err) != "the permission sqs:"+action+" is missing" {
			t.Errorf("without %s, got %v", action, f.Err)
		}
	}
}

func TestCheckWarnsOfAStandardSourceThatItCannotSendTo(t *testing.T) {
	serveAWS(t, func(w http.ResponseWriter, r *http.Request) {
		var in struct {
			Entries []struct{ MessageBody string }
		}
		_ = json.NewDecoder(r.Body).Decode(&in)
		if !strings.Contains(r.Header.Get("X-Amz-Target"), "SendMessage") {
			fmt.Fprint(w, "{}")
			return
		}
		if len(in.Entries) > 0 {
			t.Errorf("the check sent %v", in.Entries)
		}
		http.Error(w, `{"__type":"com.amazon.coral.service#AccessDeniedException"}`, http.StatusForbidden)
	})
	for name, warned := range map[string]bool{"q": true, "q.fifo": false} {
		f := inspect(t, "https://sqs.eu-west-1.amazonaws.com/1/"+name)
		if f.Err != nil || strings.Contains(fmt.Sprint(f.Warnings), "sqs:SendMessage") != warned {
			t.Errorf("%s: got %+v", name, f)
		}
	}
}

func TestCheckCostsNoMessageAReceive(t *testing.T) {
	for _, fifo := range []bool{false, true} {
		server := sqstest.Connect(t, fifo)
		q := sqsqueue.Config{Client: server.Client, Queue: server.Create(t, map[string]string{"VisibilityTimeout": "30"})}
		err := sqsqueue.NewSink(q).Send(t.Context(), &queue.Message{Body: []byte("{}")})
		if err != nil {
			t.Fatal(err)
		}
		useAWS(t, server.Endpoint)
		t.Setenv("AWS_REGION", server.Client.Options().Region)
		f := inspect(t, q.Queue)
		messages, err := sqsqueue.NewSource(q).Fetch(t.Context(), 1, 1<<20)
		if f.Err != nil || len(messages) != 1 || messages[0].Receives != 1 {
			t.Errorf("the check gave %v, and the next receive %+v, %v", f.Err, messages, err)
		}
	}
}

func TestCheckHandsBackWhatALaxServerDelivers(t *testing.T) {
	var handedBack atomic.Bool
	serveAWS(t, func(w http.ResponseWriter, r *http.Request) {
		var in struct{ Entries []map[string]any }
		_ = json.NewDecoder(r.Body).Decode(&in)
		if len(in.Entries) == 1 && in.Entries[0]["ReceiptHandle"] == "real" {
			handedBack.Store(r.Header.Get("X-Amz-Target") == "AmazonSQS.ChangeMessageVisibilityBatch")
		}
		fmt.Fprint(w, `{"Messages":[{"MessageId":"1","ReceiptHandle":"real"}]}`)
	})
	f := inspect(t, "https://sqs.eu-west-1.amazonaws.com/1/q")
	if f.Err != nil || !handedBack.Load() {
		t.Errorf("got %v; handed back: %t", f.Err, handedBack.Load())
	}
}

func TestCheckSaysThatItCannotTryACustomersKey(t *testing.T) {
	for key, want := range map[string]bool{"": false, "alias/aws/sqs": false, "alias/events": true} {
		serveAWS(t, func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"Attributes":{"KmsMasterKeyId":%q}}`, key)
		})
		f := inspect(t, "https://sqs.eu-west-1.amazonaws.com/1/q")
		if f.Err != nil || strings.Contains(fmt.Sprint(f.Warnings), "kms:Decrypt") != want {
			t.Errorf("the key %q gave %+v", key, f)
		}
	}
}

func TestThePolicyAllowsKMSAndEveryCallThatCreatesTheTable(t *testing.T) {
	var policy struct{ Statement []struct{ Action []string } }
	text, err := os.ReadFile("../../deploy/iam-policy.json")
	if err == nil {
		err = json.Unmarshal(text, &policy)
	}
	if err != nil {
		t.Fatal(err)
	}
	need := func(action string) {
		if !slices.ContainsFunc(policy.Statement, func(s struct{ Action []string }) bool { return slices.Contains(s.Action, action) }) {
			t.Errorf("the policy lacks %s", action)
		}
	}
	need("kms:Decrypt")
	need("kms:GenerateDataKey")

	var created atomic.Bool
	serveAWS(t, func(w http.ResponseWriter, r *http.Request) {
		_, action, _ := strings.Cut(r.Header.Get("X-Amz-Target"), ".")
		need("dynamodb:" + action)
		if action == "CreateTable" {
			created.Store(true)
		}
		if !created.Load() {
			http.Error(w, `{"__type":"com.amazonaws.dynamodb.v20120810#ResourceNotFoundException"}`, http.StatusBadRequest)
			return
		}
		fmt.Fprint(w, `{"Table":{"TableStatus":"ACTIVE"}}`)
	})
	store, err := New(nil).Store("dynamodb://paceline_buckets?region=eu-west-1")
	if err == nil {
		err = store.Reach(t.Context(), zap.NewNop())
	}
	if err != nil || !created.Load() {
		t.Errorf("got %v; created: %t", err, created.Load())
	}
}
