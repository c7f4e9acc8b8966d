package connect

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/oauth2/clientcredentials"
)

func TestABrokersNameGivesItsRegion(t *testing.T) {
	for broker, want := range map[string]string{
		"b-1.x.y.c2.kafka.eu-west-1.amazonaws.com:9098":            "eu-west-1",
		"b-2-public.kafka.y.c2.kafka.eu-west-1.amazonaws.com:9198": "eu-west-1",
		"boot-x.c1.kafka-serverless.us-east-2.amazonaws.com:9098":  "us-east-2",
		"b-1.x.y.c2.kafka.cn-north-1.amazonaws.com.cn:9098":        "cn-north-1",
		"kafka.eu-west-1.example.com:9092":                         "",
		"127.0.0.1:9092":                                           "",
	} {
		if got := regionOf(broker); got != want {
			t.Errorf("%s: got %q, want %q", broker, got, want)
		}
	}
}

// tokensFrom returns the bearer tokens of an endpoint that answers with a status and a body.
func tokensFrom(t *testing.T, status int, body func() string) func(context.Context) (string, error) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		fmt.Fprint(w, body())
	}))
	t.Cleanup(server.Close)
	return bearerTokens(&clientcredentials.Config{TokenURL: server.URL + "?key=SEKRET", ClientID: "i", ClientSecret: "SEKRET"})
}

func TestABearerTokenIsReusedUntilItIsAboutToExpire(t *testing.T) {
	for life, second := range map[string]string{`,"expires_in":3600`: "t1", "": "t1", `,"expires_in":1`: "t2"} {
		var issued atomic.Int32
		next := tokensFrom(t, http.StatusOK, func() string { return fmt.Sprintf(`{"access_token":"t%d"%s}`, issued.Add(1), life) })
		for _, want := range []string{"t1", second} {
			if got, err := next(t.Context()); got != want || err != nil {
				t.Errorf("with %q: got %q, %v, want %q", life, got, err, want)
			}
		}
	}
}

func TestATokenEndpointThatEchoesTheSecretLeaksNothing(t *testing.T) {
	for _, c := range []struct {
		status     int
		body, want string
	}{
		{401, `{"error":"invalid_client","error_description":"SEKRET is wrong"}`, "answered 401, invalid_client"},
		{400, `{"error":"SEKRET"}`, "answered 400"},
		{500, "client_secret=SEKRET", "answered 500"},
		{200, `{"error":"SEKRET"}`, "answered 200 with no token"},
		{200, `{}`, "with no token"},
		{200, "SEKRET", "getting a token"},
		{200, `{"access_token":"t","expires_in":"SEKRET"}`, "getting a token"},
	} {
		_, err := tokensFrom(t, c.status, func() string { return c.body })(t.Context())
		if text := fmt.Sprint(err); !strings.Contains(text, c.want) || strings.Contains(text, "SEKRET") {
			t.Errorf("%d %s: got %s, want %q", c.status, c.body, text, c.want)
		}
	}
}
