package dynamostore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
)

// ErrNoTTL is matched by the error of CreateTable when the table works, but its idle items will not be deleted.
var ErrNoTTL = errors.New("could not turn on TTL")

// CreateTable creates the table, billed per request and with TTL, if it is missing, and waits until
// it is ready. Processes may call it at the same time, and need no right to create it once it exists.
func (s *Store) CreateTable(ctx context.Context) error {
	if err := s.createTable(ctx); err != nil {
		return fmt.Errorf("dynamostore: table %s: %w", s.config.Table, err)
	}
	return nil
}

func (s *Store) createTable(ctx context.Context) error {
	client, table := s.config.Client, &s.config.Table
	_, err := s.read(ctx, []item{s.itemKey("-")})
	if throttled(err) {
		return nil // only a table that exists is throttled
	}
	if _, missing := errors.AsType[*types.ResourceNotFoundException](err); !missing {
		return err
	}
	_, err = client.CreateTable(ctx, &dynamodb.CreateTableInput{
		TableName: table, BillingMode: types.BillingModePayPerRequest,
		AttributeDefinitions: []types.AttributeDefinition{{AttributeName: aws.String(keyAttribute), AttributeType: types.ScalarAttributeTypeS}},
		KeySchema:            []types.KeySchemaElement{{AttributeName: aws.String(keyAttribute), KeyType: types.KeyTypeHash}},
	})
	_, raced := errors.AsType[*types.ResourceInUseException](err)
	if err != nil && !raced {
		return err
	}
	ready := dynamodb.NewTableExistsWaiter(client, func(o *dynamodb.TableExistsWaiterOptions) { o.MinDelay, o.MaxDelay = 100*time.Millisecond, time.Second })
	if err := ready.Wait(ctx, &dynamodb.DescribeTableInput{TableName: table}, 2*time.Minute); err != nil || raced {
		return err
	}
	if _, err := client.UpdateTimeToLive(ctx, &dynamodb.UpdateTimeToLiveInput{
		TableName: table, TimeToLiveSpecification: &types.TimeToLiveSpecification{AttributeName: aws.String(expiresAttribute), Enabled: aws.Bool(true)},
	}); err != nil {
		return fmt.Errorf("%w: %w", ErrNoTTL, err)
	}
	return nil
}
