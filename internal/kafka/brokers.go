package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/rewrite"
)

// SQLSTATEs for a failure outside PostgreSQL. Class 08 would make a driver's
// pool throw away a connection that is still good.
const (
	systemError = "58000"
	ioError     = "58030"
)

// settleInterval is how often the brokers are asked whether a change shows yet.
const settleInterval = 20 * time.Millisecond

var (
	errTopicExists = errors.New("the topic exists")
	// errUnsure marks a request that may have been carried out.
	errUnsure = errors.New("the outcome is unknown")
)

type brokers struct {
	admin     *kadm.Client
	addresses []string
}

// list returns the named topics that exist, or with no names all of them.
func (b brokers) list(ctx context.Context, topics ...string) (kadm.TopicDetails, error) {
	// Asking for the operations is what takes kadm past its cache.
	details, err := b.admin.ListTopics(kadm.WithAuthorizedOps(ctx), topics...)
	for name, topic := range details {
		if errors.Is(topic.Err, kerr.UnknownTopicOrPartition) {
			delete(details, name)
		} else if topic.Err != nil && !kerr.IsRetriable(topic.Err) {
			err = topic.Err
		}
	}
	return details, b.failure(err, "")
}

func (b brokers) exists(ctx context.Context, topic string) (bool, error) {
	details, err := b.list(ctx, topic)
	return details.Has(topic), err
}

func (b brokers) create(ctx context.Context, command *rewrite.TopicCommand) error {
	const brokerDefault = -1
	configs := make(map[string]*string, len(command.Configs))
	for key, value := range command.Configs {
		configs[key] = &value
	}
	response, err := b.admin.CreateTopic(ctx,
		int32(cmp.Or(command.Partitions, brokerDefault)), int16(cmp.Or(command.Replicas, brokerDefault)), configs, command.Topics[0])
	switch {
	case err == nil:
		b.settle(ctx, command.Topics[0], true)
		return nil
	case errors.Is(err, kerr.TopicAlreadyExists):
		return errTopicExists
	case isUnsure(err):
		return errors.Join(b.failure(err, response.ErrMessage), errUnsure)
	}
	return b.failure(err, response.ErrMessage)
}

// remove deletes a topic, if it exists.
func (b brokers) remove(ctx context.Context, topic string) error {
	response, err := b.admin.DeleteTopic(ctx, topic)
	if err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
		if !isUnsure(err) {
			return b.failure(err, response.ErrMessage)
		}
		if exists, listErr := b.exists(ctx, topic); exists || listErr != nil {
			return b.failure(err, response.ErrMessage)
		}
	}
	b.settle(ctx, topic, false)
	return nil
}

func isUnsure(err error) bool {
	_, answered := errors.AsType[*kerr.Error](err)
	return !answered || errors.Is(err, kerr.RequestTimedOut)
}

// settle waits for a change to show, as the controller answers before the
// brokers have heard of it. The change stands even if it gives up.
func (b brokers) settle(ctx context.Context, topic string, wantExists bool) {
	for {
		if exists, err := b.exists(ctx, topic); exists == wantExists || err != nil {
			return
		}
		time.Sleep(settleInterval)
	}
}

// failure returns an error that names the brokers.
func (b brokers) failure(err error, explanation string) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	where := strings.Join(b.addresses, ", ")
	if refusal, ok := errors.AsType[*kerr.Error](err); ok {
		message := fmt.Sprintf("Kafka at %s answered %s: %s", where, refusal.Message, cmp.Or(explanation, refusal.Description))
		return pgerr.New(systemError, message, "")
	}
	return pgerr.New(ioError, fmt.Sprintf("cannot reach Kafka at %s: %v", where, err),
		"Check that the broker is up, and the proxy's kafka.brokers, kafka.tls and kafka.sasl.")
}
