package main

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type franzProducer struct{ client *kgo.Client }

func franzTransactional(req request) []kgo.Opt {
	timeout := time.Duration(req.Timeout) * time.Millisecond
	return []kgo.Opt{kgo.TransactionalID(req.ID), kgo.TransactionTimeout(timeout)}
}

func (f franz) transactional(req request) (producer, error) {
	client, err := f.connect(req, franzTransactional(req)...)
	if err != nil {
		return nil, err
	}
	_, _, err = client.ProducerID(context.Background())
	return franzProducer{client}, err
}

func (p franzProducer) begin() error { return p.client.BeginTransaction() }
func (p franzProducer) close()       { p.client.Close() }

func (p franzProducer) send(topic string, value []byte) error {
	return p.client.ProduceSync(context.Background(), &kgo.Record{Topic: topic, Value: value}).FirstErr()
}

func (p franzProducer) end(commit bool) error {
	return p.client.EndTransaction(context.Background(), kgo.TransactionEndTry(commit))
}

func (franz) relay(req request) (string, error) {
	options := []kgo.Opt{kgo.SeedBrokers(req.Broker), kgo.ConsumerGroup(req.Group), kgo.ConsumeTopics(req.Topic)}
	options = append(options, req.Login.franzOptions()...)
	session, err := kgo.NewGroupTransactSession(append(options, franzTransactional(req)...)...)
	if err != nil {
		return "", err
	}
	defer session.Close()

	fetches := session.PollRecords(context.Background(), 1)
	if err := errors.Join(fetches.Err(), session.Begin()); err != nil {
		return "", err
	}
	value := fetches.Records()[0].Value
	if err := (franzProducer{session.Client()}).send(req.To, value); err != nil {
		return "", err
	}
	committed, err := session.End(context.Background(), kgo.TransactionEndTry(req.Commit))
	if err == nil && committed != req.Commit {
		err = errors.New("the session aborted the transaction")
	}
	return string(value), err
}
