package main

import (
	"context"
	"errors"
	"time"

	"github.com/IBM/sarama"
)

type saramaProducer struct{ sarama.SyncProducer }

func (s saramaAt) newProducer(req request) (saramaProducer, error) {
	config := s.config(req)
	config.Net.MaxOpenRequests = 1
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Producer.Transaction.ID = req.ID
	config.Producer.Transaction.Timeout = time.Duration(req.Timeout) * time.Millisecond
	made, err := sarama.NewSyncProducer([]string{req.Broker}, config)
	return saramaProducer{made}, err
}

func (s saramaAt) transactional(req request) (producer, error) { return s.newProducer(req) }

func (p saramaProducer) begin() error { return p.BeginTxn() }
func (p saramaProducer) close()       { p.Close() }

func (p saramaProducer) send(topic string, value []byte) error {
	_, _, err := p.SendMessage(&sarama.ProducerMessage{Topic: topic, Value: sarama.ByteEncoder(value)})
	return err
}

func (p saramaProducer) end(commit bool) error {
	if commit {
		return p.CommitTxn()
	}
	return p.AbortTxn()
}

func (s saramaAt) relay(req request) (string, error) {
	writer, err := s.newProducer(req)
	if err != nil {
		return "", err
	}
	defer writer.close()
	config := s.config(req)
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Enable = false
	group, err := sarama.NewConsumerGroup([]string{req.Broker}, req.Group, config)
	if err != nil {
		return "", err
	}
	defer group.Close()

	handler := &saramaRelay{req: req, writer: writer}
	err = group.Consume(context.Background(), []string{req.Topic}, handler)
	return handler.value, errors.Join(err, handler.err)
}

// saramaRelay ends its session after one record.
type saramaRelay struct {
	saramaHandler
	req    request
	writer saramaProducer
	value  string
	err    error
}

func (r *saramaRelay) ConsumeClaim(_ sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	message := <-claim.Messages()
	r.value = string(message.Value)
	r.err = errors.Join(
		r.writer.begin(),
		r.writer.send(r.req.To, message.Value),
		r.writer.AddMessageToTxn(message, r.req.Group, nil),
		r.writer.end(r.req.Commit),
	)
	return nil
}
