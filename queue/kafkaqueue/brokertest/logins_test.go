package brokertest

import (
	"crypto"
	"crypto/pbkdf2"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/paceline-go/paceline/internal/testserver"
	"github.com/paceline-go/paceline/internal/testserver/kafkatest"
	"github.com/paceline-go/paceline/internal/testserver/workertest"
)

const password = "correct-horse"

// logins is the broker's listener for SASL over TLS. One key serves its certificate and signs OAuth tokens.
type logins struct {
	address, dir string
	key          *rsa.PrivateKey
}

var encode = base64.RawURLEncoding.EncodeToString

func newLogins(t *testing.T) *logins {
	server := httptest.NewTLSServer(nil) // for its certificate, which names 127.0.0.1
	server.Close()
	l := &logins{address: kafkatest.FreeAddress(t), dir: t.TempDir(), key: server.TLS.Certificates[0].PrivateKey.(*rsa.PrivateKey)}
	key, err := x509.MarshalPKCS8PrivateKey(l.key)
	must(t, err)
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	for name, content := range map[string][]byte{
		"ca.pem":     certificate,
		"broker.pem": append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), certificate...),
		"jwks.json":  fmt.Appendf(nil, `{"keys":[{"kty":"RSA","kid":"k","alg":"RS256","use":"sig","e":"AQAB","n":%q}]}`, encode(l.key.N.Bytes())),
	} {
		must(t, os.WriteFile(filepath.Join(l.dir, name), content, 0o600))
	}
	return l
}

func (l *logins) setup() kafkatest.Setup {
	const listener, security = "listener.name.sasl_ssl.", "org.apache.kafka.common.security."
	const debug = "-Dorg.slf4j.simpleLogger.log."
	keys := "file:" + l.dir + "/jwks.json"
	return kafkatest.Setup{
		Listeners: []string{"SASL_SSL://" + l.address},
		JavaFlags: []string{"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls=" + keys, debug + "org.apache.kafka.common.network.Selector=debug", debug + "kafka.network.Processor=debug"},
		Properties: []string{
			"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users=User:ANONYMOUS;User:service",
			"ssl.keystore.type=PEM", "ssl.keystore.location=" + l.dir + "/broker.pem",
			"sasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
			listener + "scram-sha-256.sasl.jaas.config=" + security + "scram.ScramLoginModule required;",
			listener + "scram-sha-512.sasl.jaas.config=" + security + "scram.ScramLoginModule required;",
			listener + "oauthbearer.sasl.jaas.config=" + security + "oauthbearer.OAuthBearerLoginModule required;",
			listener + "oauthbearer.sasl.server.callback.handler.class=" + security + "oauthbearer.OAuthBearerValidatorCallbackHandler",
			listener + "oauthbearer.connections.max.reauth.ms=3600000", // so a session ends with its token
			"sasl.oauthbearer.jwks.endpoint.url=" + keys, "sasl.oauthbearer.expected.audience=kafka", "sasl.oauthbearer.expected.issuer=test", "sasl.oauthbearer.clock.skew.seconds=0",
		},
	}
}

// connection is the settings that reach the listener.
func (l *logins) connection(sasl string) string {
	return fmt.Sprintf("brokers: %q, tls: {ca: %q}, sasl: {%s}", l.address, filepath.Join(l.dir, "ca.pem"), sasl)
}

func (l *logins) scram(bits int, user, password string) string {
	return l.connection(fmt.Sprintf("mechanism: scram-sha-%d, username: %s, password: %s", bits, user, password))
}

// newUser makes one with no rights.
func (r *rig) newUser(bits int) string {
	name, mechanism, hash := testserver.Name(), int8(1), sha256.New
	if bits == 512 {
		mechanism, hash = 2, sha512.New
	}
	salted, err := pbkdf2.Key(hash, password, []byte(name), 4096, bits/8)
	must(r, err)
	reply := kafkatest.Ask[*kmsg.AlterUserSCRAMCredentialsResponse](r, r.kafka, &kmsg.AlterUserSCRAMCredentialsRequest{
		Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{{Name: name, Mechanism: mechanism, Iterations: 4096, Salt: []byte(name), SaltedPassword: salted}},
	})
	must(r, kerr.ErrorForCode(reply.Results[0].ErrorCode))
	return name
}

func scramOverTLS(r *rig) {
	for _, bits := range []int{256, 512} {
		r.sub(fmt.Sprint("SHA-", bits), func(r *rig) {
			user, topic := r.newUser(bits), r.kafka.Topic(r, 2)
			r.allow(user, onTopic(topic, read), onTopic(topic, write), onGroup(r.group))
			r.configure(r.logins.scram(bits, user, password), topic, "")
			r.Start("send p", workertest.Events("e", 100)).Expect(0)
			r.Run("run --drain", 0)
			r.expect(100)

			r.configure(r.logins.scram(bits, user, "wrong"), topic, "")
			r.Run("run --drain", 1, "SASL_AUTHENTICATION_FAILED")
		})
	}
}

// issuer is a token endpoint for the client "service".
type issuer struct {
	key    *rsa.PrivateKey
	issued atomic.Int32
}

const tokenLasts = 4 // seconds

func (i *issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	id, secret, _ := r.BasicAuth()
	if id != "service" || secret != password || r.FormValue("grant_type") != "client_credentials" || r.FormValue("scope") != "events" {
		w.WriteHeader(http.StatusUnauthorized)
		fmt.Fprint(w, `{"error":"invalid_client"}`)
		return
	}
	now := time.Now().Unix()
	claims := fmt.Appendf(nil, `{"sub":"service","iss":"test","aud":"kafka","scope":"events","iat":%d,"exp":%d}`, now, now+1+tokenLasts)
	token := encode([]byte(`{"alg":"RS256","kid":"k"}`)) + "." + encode(claims)
	digest := sha256.Sum256([]byte(token))
	signature, err := rsa.SignPKCS1v15(nil, i.key, crypto.SHA256, digest[:])
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	i.issued.Add(1)
	fmt.Fprintf(w, `{"access_token":"%s.%s","token_type":"Bearer","expires_in":%d}`, token, encode(signature), tokenLasts)
}

// The broker closes a connection that is used after its token has expired.
func oauthBearer(r *rig) {
	tokens := &issuer{key: r.logins.key}
	endpoint := httptest.NewServer(tokens)
	defer endpoint.Close()
	topic, dead := r.kafka.Topic(r, 1), r.kafka.Topic(r, 1)
	configure := func(secret string) {
		r.configure(r.logins.connection(fmt.Sprintf("mechanism: oauthbearer, oauth2: {token_url: %q, client_id: service, client_secret: %s, scopes: [events]}", endpoint.URL, secret)), topic, dead)
	}
	configure("wrong")
	r.Run("check --connect", 1, "invalid_client")

	configure(password)
	worker, rounds := r.Start("run", ""), 0
	for end := time.Now().Add(5 * tokenLasts * time.Second / 2); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
		rounds++
		r.produce(topic, fmt.Sprintf(`{"id":"refused%d","reply":422} `, rounds)+workertest.Events(fmt.Sprint(rounds, "-"), 20))
	}
	testserver.Eventually(r, "the events are finished", func() bool {
		offset, _ := r.kafka.Commit(r, r.group, topic, 0)
		return offset == int64(21*rounds) || worker.Exited()
	})
	must(r, worker.Signal(os.Interrupt))
	worker.Expect(0)
	r.expect(20 * rounds)
	if letters := len(r.kafka.Records(r, dead)); letters != rounds || tokens.issued.Load() < 3 {
		r.Errorf("%d of %d dead letters were written, with %d tokens", letters, rounds, tokens.issued.Load())
	}
	log := r.kafka.Brokers[0].Log()
	renewed, closed := strings.Count(log, "Successfully re-authenticated"), strings.Count(log, "Disconnecting expired channel")
	if renewed < 2 || closed > 0 {
		r.Errorf("the broker renewed %d sessions, and closed %d that had expired", renewed, closed)
	}
	r.Logf("%d events, %d tokens, %d renewed sessions", 21*rounds, tokens.issued.Load(), renewed)
}
