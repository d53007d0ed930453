package main

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

type franz struct{}

func (franz) connect(req request, options ...kgo.Opt) (*kgo.Client, error) {
	logger := kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, nil)
	options = append(options, req.Login.franzOptions()...)
	return kgo.NewClient(append(options, kgo.SeedBrokers(req.Broker), kgo.WithLogger(logger))...)
}

func (franz) code(err error) int16 {
	var refusal *kerr.Error
	if errors.As(err, &refusal) {
		return refusal.Code
	}
	return -1
}

func (f franz) produce(req request) ([]int64, error) {
	codec := map[string]kgo.CompressionCodec{
		"none":   kgo.NoCompression(),
		"gzip":   kgo.GzipCompression(),
		"snappy": kgo.SnappyCompression(),
		"lz4":    kgo.Lz4Compression(),
		"zstd":   kgo.ZstdCompression(),
	}[req.Codec]
	client, err := f.connect(req, kgo.ProducerBatchCompression(codec))
	if err != nil {
		return nil, err
	}
	defer client.Close()

	var records []*kgo.Record
	for _, it := range req.Records {
		sent := &kgo.Record{Topic: req.Topic, Key: toBytes(it.Key), Value: toBytes(it.Value)}
		sent.Timestamp = time.UnixMilli(it.EventTime)
		for _, h := range it.Headers {
			sent.Headers = append(sent.Headers, kgo.RecordHeader{Key: h.Key, Value: toBytes(h.Value)})
		}
		records = append(records, sent)
	}
	err = client.ProduceSync(context.Background(), records...).FirstErr()
	var offsets []int64
	for _, sent := range records {
		offsets = append(offsets, sent.Offset)
	}
	return offsets, err
}

func (f franz) read(req request) ([]record, error) {
	from := map[string]map[int32]kgo.Offset{req.Topic: {0: kgo.NewOffset().At(req.Offset)}}
	level := kgo.ReadUncommitted()
	if req.Committed {
		level = kgo.ReadCommitted()
	}
	client, err := f.connect(req, kgo.ConsumePartitions(from), kgo.FetchIsolationLevel(level))
	if err != nil {
		return nil, err
	}
	defer client.Close()

	var records []record
	for atEnd := false; !atEnd; {
		fetches := client.PollFetches(context.Background())
		if err := fetches.Err(); err != nil {
			return nil, err
		}
		fetches.EachPartition(func(fetched kgo.FetchTopicPartition) {
			for _, it := range fetched.Records {
				headers := []header{}
				for _, h := range it.Headers {
					headers = append(headers, header{h.Key, toText(h.Value)})
				}
				key, value := toText(it.Key), toText(it.Value)
				records = append(records, record{it.Offset, it.Timestamp.UnixMilli(), key, value, headers})
				atEnd = it.Offset+1 == fetched.HighWatermark || req.Committed && it.Offset+1 == fetched.LastStableOffset
			}
		})
	}
	return records, nil
}

func (f franz) consume(ctx context.Context, req request, m *member) error {
	notify := func(note func([]int32)) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, moved map[string][]int32) {
			note(moved[req.Topic])
		}
	}
	options := []kgo.Opt{
		kgo.ClientID(req.Member),
		kgo.ConsumerGroup(req.Group),
		kgo.ConsumeTopics(req.Topic),
		kgo.DisableAutoCommit(),
		kgo.HeartbeatInterval(100 * time.Millisecond),
		kgo.OnPartitionsAssigned(notify(m.gain)),
		kgo.OnPartitionsRevoked(notify(m.lose)),
		kgo.OnPartitionsLost(notify(m.lose)),
	}
	switch req.Protocol {
	case "eager":
		options = append(options, kgo.Balancers(kgo.RangeBalancer()))
	case "consumer":
		options = append(options, kgo.ServerSideBalancer())
	}
	if req.Static {
		options = append(options, kgo.InstanceID(req.Member))
	}
	client, err := f.connect(req, options...)
	if err != nil {
		return err
	}
	defer client.Close()

	for {
		fetches := client.PollFetches(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachRecord(func(it *kgo.Record) { m.receive(it.Value) })
		if err := client.CommitUncommittedOffsets(context.Background()); err != nil {
			return err
		}
	}
}
