package main

import (
	"context"
	"errors"
	"log"
	"os"
	"time"

	"github.com/IBM/sarama"
)

// saramaAt is Sarama speaking the protocol of one version of Kafka.
type saramaAt struct{ version sarama.KafkaVersion }

func newSarama(args []string) saramaAt {
	sarama.Logger = log.New(os.Stderr, "sarama: ", log.Ltime)
	if len(args) == 0 {
		return saramaAt{sarama.MaxVersion}
	}
	version, err := sarama.ParseKafkaVersion(args[0])
	if err != nil {
		log.Fatal(err)
	}
	return saramaAt{version}
}

func (s saramaAt) config(req request) *sarama.Config {
	config := sarama.NewConfig()
	config.Version = s.version
	config.Consumer.Return.Errors = true
	config.Consumer.MaxWaitTime = 100 * time.Millisecond
	req.Login.configureSarama(config)
	return config
}

func (saramaAt) code(err error) int16 {
	// This one is wrapped in a way that errors.As does not see through.
	if errors.Is(err, sarama.ErrSASLAuthenticationFailed) {
		return int16(sarama.ErrSASLAuthenticationFailed)
	}
	var failed sarama.ProducerErrors
	if errors.As(err, &failed) {
		err = failed[0]
	}
	refusal := sarama.ErrUnknown
	errors.As(err, &refusal)
	return int16(refusal)
}

func encoder(text *string) sarama.Encoder {
	if text == nil {
		return nil
	}
	return sarama.ByteEncoder(toBytes(text))
}

func (s saramaAt) produce(req request) ([]int64, error) {
	config := s.config(req)
	config.Producer.Return.Successes = true
	if err := config.Producer.Compression.UnmarshalText([]byte(req.Codec)); err != nil {
		return nil, err
	}
	producer, err := sarama.NewSyncProducer([]string{req.Broker}, config)
	if err != nil {
		return nil, err
	}
	defer producer.Close()

	var messages []*sarama.ProducerMessage
	for _, it := range req.Records {
		sent := &sarama.ProducerMessage{Topic: req.Topic, Key: encoder(it.Key), Value: encoder(it.Value)}
		sent.Timestamp = time.UnixMilli(it.EventTime)
		for _, h := range it.Headers {
			sent.Headers = append(sent.Headers, sarama.RecordHeader{Key: []byte(h.Key), Value: toBytes(h.Value)})
		}
		messages = append(messages, sent)
	}
	err = producer.SendMessages(messages)
	var offsets []int64
	for _, sent := range messages {
		offsets = append(offsets, sent.Offset)
	}
	return offsets, err
}

func (s saramaAt) read(req request) ([]record, error) {
	config := s.config(req)
	if req.Committed {
		config.Consumer.IsolationLevel = sarama.ReadCommitted
	}
	consumer, err := sarama.NewConsumer([]string{req.Broker}, config)
	if err != nil {
		return nil, err
	}
	defer consumer.Close()
	partition, err := consumer.ConsumePartition(req.Topic, 0, req.Offset)
	if err != nil {
		return nil, err
	}
	defer partition.Close()

	var records []record
	for {
		select {
		case err := <-partition.Errors():
			return nil, err
		case it := <-partition.Messages():
			headers := []header{}
			for _, h := range it.Headers {
				headers = append(headers, header{string(h.Key), toText(h.Value)})
			}
			key, value := toText(it.Key), toText(it.Value)
			records = append(records, record{it.Offset, it.Timestamp.UnixMilli(), key, value, headers})
			if it.Offset+1 == partition.HighWaterMarkOffset() {
				return records, nil
			}
		}
	}
}

func (s saramaAt) consume(ctx context.Context, req request, m *member) error {
	config := s.config(req)
	config.ClientID = req.Member
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Enable = false
	config.Consumer.Group.Heartbeat.Interval = 100 * time.Millisecond
	if req.Protocol == "cooperative" {
		strategy := sarama.NewBalanceStrategyCooperativeSticky()
		config.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{strategy}
	}
	if req.Static {
		config.Consumer.Group.InstanceId = req.Member
	}
	group, err := sarama.NewConsumerGroup([]string{req.Broker}, req.Group, config)
	if err != nil {
		return err
	}
	for err == nil && ctx.Err() == nil {
		err = group.Consume(ctx, []string{req.Topic}, saramaHandler{m})
	}
	return errors.Join(err, group.Close())
}

type saramaHandler struct{ *member }

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	h.gain([]int32{claim.Partition()})
	defer h.lose([]int32{claim.Partition()})
	for message := range claim.Messages() {
		h.receive(message.Value)
		session.MarkMessage(message, "")
		session.Commit()
	}
	return nil
}
