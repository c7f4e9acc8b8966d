package kafkaqueue

import (
	"context"
	"net"
	"strconv"

	"github.com/segmentio/kafka-go/sasl"
	client "github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/aws"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
)

// OAuthBearer is SASL/OAUTHBEARER. token is called for each login, and must not return one that is about to expire.
// extensions may be nil; Confluent Cloud needs logicalCluster and identityPoolId.
func OAuthBearer(token func(context.Context) (string, error), extensions map[string]string) sasl.Mechanism {
	return configMechanism{oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
		bearer, err := token(ctx)
		return oauth.Auth{Token: bearer, Extensions: extensions}, err
	})}
}

// AWSKeys is a set of AWS credentials.
type AWSKeys struct{ AccessKeyID, SecretAccessKey, SessionToken string }

// MSKIAM is Amazon MSK's IAM access control, which needs TLS. keys is called for each login. The region is the one in
// the broker's name, or else AWS_REGION.
func MSKIAM(keys func(context.Context) (AWSKeys, error)) sasl.Mechanism {
	return configMechanism{aws.ManagedStreamingIAM(func(ctx context.Context) (aws.Auth, error) {
		k, err := keys(ctx)
		return aws.Auth{AccessKey: k.AccessKeyID, SecretKey: k.SecretAccessKey, SessionToken: k.SessionToken, UserAgent: "paceline"}, err
	})}
}

// configMechanism is a mechanism of franz-go, the client, in the form that a Config takes.
type configMechanism struct{ client.Mechanism }

func (m configMechanism) Start(ctx context.Context) (sasl.StateMachine, []byte, error) {
	var address string
	if broker := sasl.MetadataFromContext(ctx); broker != nil {
		address = net.JoinHostPort(broker.Host, strconv.Itoa(broker.Port))
	}
	session, first, err := m.Authenticate(ctx, address)
	return configSession{session}, first, err
}

type configSession struct{ client.Session }

func (s configSession) Next(_ context.Context, challenge []byte) (bool, []byte, error) {
	return s.Challenge(challenge)
}

// clientMechanism is the reverse.
type clientMechanism struct{ sasl.Mechanism }

func (m clientMechanism) Authenticate(ctx context.Context, address string) (client.Session, []byte, error) {
	host, port, _ := net.SplitHostPort(address) // the client has dialled it
	number, _ := strconv.Atoi(port)
	ctx = sasl.WithMetadata(ctx, &sasl.Metadata{Host: host, Port: number})
	machine, first, err := m.Start(ctx)
	return clientSession(func(challenge []byte) (bool, []byte, error) { return machine.Next(ctx, challenge) }), first, err
}

type clientSession func(challenge []byte) (done bool, response []byte, err error)

func (s clientSession) Challenge(challenge []byte) (bool, []byte, error) { return s(challenge) }
