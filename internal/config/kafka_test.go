package config

import (
	"fmt"
	"strings"
	"testing"
)

const clientCredentials = `token_url: "https://id.example.com", client_id: i, client_secret: SEKRET`

func parseSASL(sasl string) (*File, error) {
	return Parse("c.yaml", fmt.Appendf(nil, `store: memory
upstreams: {a: {url: "http://h", limits: [rate: 1/s]}}
pipelines: {p: {to: a, dead_letter: {file: d}, from: {kafka: {brokers: "h:1", topic: t, group: g, sasl: {%s}}}}}`, sasl))
}

func TestEachMistakeInSASLIsNamedOnce(t *testing.T) {
	for _, c := range []struct{ sasl, want string }{
		{"username: u, password: SEKRET", "sasl: it needs a mechanism"},
		{"mechanism: gssapi", `sasl.mechanism: "gssapi" is not one of plain, `},
		{"mechanism: plain, username: u", "plain takes a username and a password"},
		{"mechanism: scram-sha-256, password: SEKRET", "scram-sha-256 takes a username and a password"},
		{"mechanism: plain, username: u, password: SEKRET, extensions: {a: b}", "and nothing else"},
		{`mechanism: scram-sha-512, username: u, password: "SEKRET\a"`, "a character that SCRAM forbids"},
		{"mechanism: oauthbearer", "oauthbearer takes oauth2"},
		{"mechanism: oauthbearer, password: SEKRET, oauth2: {" + clientCredentials + "}", "no username or password"},
		{"mechanism: oauthbearer, oauth2: {client_secret: SEKRET}", "sasl.oauth2: it needs token_url"},
		{"mechanism: oauthbearer, oauth2: {refresh_token_file: f, " + clientCredentials + "}", "no refresh token"},
		{"mechanism: oauthbearer, oauth2: {params: {refresh_token: SEKRET}, " + clientCredentials + "}", "no refresh token"},
		{"mechanism: aws-msk-iam, username: u", "takes no other setting"},
		{"mechanism: aws-msk-iam, oauth2: {" + clientCredentials + "}", "takes no other setting"},
	} {
		_, err := parseSASL(c.sasl)
		if text := fmt.Sprint(err); !strings.Contains(text, c.want) || strings.Contains(text, "\n") || strings.Contains(text, "SEKRET") {
			t.Errorf("%s: got %s, want only %q", c.sasl, text, c.want)
		}
	}
}

func TestEachSASLMechanismIsBuilt(t *testing.T) {
	for sasl, isBuilt := range map[string]func(BuiltKafka) bool{
		"mechanism: PLAIN, username: u, password: p":                  func(b BuiltKafka) bool { return b.Password.Name() == "PLAIN" },
		"mechanism: scram-sha-256, username: u, password: p":          func(b BuiltKafka) bool { return b.Password.Name() == "SCRAM-SHA-256" },
		"mechanism: SCRAM_SHA_512, username: u, password: p":          func(b BuiltKafka) bool { return b.Password.Name() == "SCRAM-SHA-512" },
		"mechanism: oauthbearer, oauth2: {" + clientCredentials + "}": func(b BuiltKafka) bool { return b.OAuth2.ClientID == "i" },
		"mechanism: AWS_MSK_IAM":                                      func(b BuiltKafka) bool { return b.MSKIAM && b.TLS != nil },
	} {
		if f, err := parseSASL(sasl); err != nil || !isBuilt(f.Pipelines["p"].From.Kafka.Built) {
			t.Errorf("%s was not built: %v", sasl, err)
		}
	}
}
