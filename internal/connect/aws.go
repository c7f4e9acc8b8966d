package connect

import (
	"cmp"
	"context"
	"net/http"
	"regexp"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/smithy-go/logging"
)

// awsIn returns the settings for a service in region, or in the default one if that is empty.
// The SDK builds its STS client as it loads them, so the region cannot be added afterwards.
func (c *Connector) awsIn(region string) (aws.Config, error) {
	load, _ := c.awsByRegion.LoadOrStore(region, sync.OnceValues(func() (aws.Config, error) {
		client := awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.MaxIdleConnsPerHost = 64 })
		settings, err := awsconfig.LoadDefaultConfig(context.Background(),
			awsconfig.WithDefaultRegion(region), awsconfig.WithHTTPClient(client), awsconfig.WithLogger(logging.Nop{}))
		settings.Region = cmp.Or(region, settings.Region)
		return settings, err
	}))
	return load.(func() (aws.Config, error))()
}

// regionalHost matches MSK's brokers and SQS's usual, FIPS, dual-stack and VPC endpoints, or else its legacy ones.
var regionalHost = regexp.MustCompile(`(?:^|\.)(?:sqs|sqs-fips|kafka|kafka-serverless)\.([a-z0-9-]+)\.(?:(?:vpce\.)?amazonaws\.com|api\.aws)|^([a-z0-9-]+)\.queue\.amazonaws\.com`)

// regionOf returns the region that the host of a queue or a broker names, if it names one.
func regionOf(host string) string {
	m := regionalHost.FindStringSubmatch(host)
	if m == nil {
		return ""
	}
	return cmp.Or(m[1], m[2])
}
