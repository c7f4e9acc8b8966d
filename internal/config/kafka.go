package config

import (
	"cmp"
	"crypto/tls"
	"net"
	"slices"
	"strings"

	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/segmentio/kafka-go/sasl/scram"
	"golang.org/x/oauth2/clientcredentials"
)

// BuiltKafka is a Kafka's security in the libraries' terms. At most one way to log in is set.
type BuiltKafka struct {
	TLS      *tls.Config
	Password sasl.Mechanism
	OAuth2   *clientcredentials.Config
	MSKIAM   bool
}

func (c *checker) checkKafka(k *Kafka, at string) {
	c.require(k.Topic != "", join(at, "topic"), "name the topic")
	c.require(len(k.Brokers) > 0, join(at, "brokers"), "name at least one, such as 127.0.0.1:9092")
	for i, broker := range k.Brokers {
		_, _, err := net.SplitHostPort(broker)
		c.require(err == nil && !strings.ContainsAny(broker, "/@"), join(join(at, "brokers"), i+1), "write it as host:port")
	}
	k.Built.TLS = c.tls(k.TLS, join(at, "tls"))
	if k.SASL != nil {
		c.checkSASL(k.SASL, &k.Built, join(at, "sasl"))
	}
}

func (c *checker) checkSASL(s *SASL, built *BuiltKafka, at string) {
	const plainText, scram256, scram512, oauthBearer, mskIAM = "plain", "scram-sha-256", "scram-sha-512", "oauthbearer", "aws-msk-iam"
	names := []string{plainText, scram256, scram512, oauthBearer, mskIAM}
	mechanism := names[c.choose(join(at, "mechanism"), s.Mechanism, slices.Clone(names)...)]
	if !c.require(s.Mechanism != "", at, "it needs a mechanism: %s", strings.Join(names, ", ")) || word(mechanism) != word(s.Mechanism) {
		return
	}
	hasPassword, hasOAuth := s.Username+s.Password != "", s.OAuth2 != nil || len(s.Extensions) > 0
	switch mechanism {
	case oauthBearer:
		o := s.OAuth2
		if c.require(o != nil && !hasPassword, at, "oauthbearer takes oauth2, and no username or password") {
			c.require(o.RefreshTokenFile+o.Params["refresh_token"] == "", join(at, "oauth2"), "Kafka's login takes client credentials, and no refresh token")
			built.OAuth2 = c.oauth2(o, join(at, "oauth2"))
		}
	case mskIAM:
		c.require(!hasPassword && !hasOAuth, at, "aws-msk-iam takes no other setting: it uses the usual AWS credentials")
		built.MSKIAM, built.TLS = true, cmp.Or(built.TLS, &tls.Config{}) // MSK offers it only over TLS
	default:
		if !c.require(s.Username != "" && s.Password != "" && !hasOAuth, at, "%s takes a username and a password, and nothing else", mechanism) {
			return
		}
		built.Password = plain.Mechanism{Username: s.Username, Password: s.Password}
		if algorithm := map[string]scram.Algorithm{scram256: scram.SHA256, scram512: scram.SHA512}[mechanism]; algorithm != nil {
			var err error
			built.Password, err = scram.Mechanism(algorithm, s.Username, s.Password)
			c.require(err == nil, at, "the username or the password has a character that SCRAM forbids")
		}
	}
}
