package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// These are as in src/workload.
const (
	partitions     = 2
	keys           = 200
	recordsPerStep = 2
	bookmarkGroups = 8
	maxCopies      = 200
	abortEvery     = 4
)

// Work that has begun is finished even after a stop, so that its outcome is known.
var always = context.Background()

func (w worker) write(running context.Context, topic string) {
	compression := kgo.SnappyCompression()
	if topic == "compacted" {
		// The comparison of replicas decodes this topic's batches, and has no codecs.
		compression = kgo.NoCompression()
	}
	// With a limit on time in place of tries, the client would not tell why a record was refused.
	client := connect(kgo.RecordRetries(int(*patience/(4*backoff))), kgo.ProducerBatchCompression(compression))
	defer client.Close()
	for number := 0; rest(running); {
		for range recordsPerStep {
			number++
			key := rand.Int32N(keys)
			record := &kgo.Record{
				Topic:     topic,
				Partition: key % partitions,
				Key:       fmt.Append(nil, key),
				Headers:   stamp{w, number, nil}.headers(),
			}
			if rand.N(10) > 0 {
				record.Value = make([]byte, rand.N(*maxValueBytes))
			}
			client.Produce(always, record, w.wrote)
		}
	}
	w.failed(client.Flush(always))
}

func (w worker) wrote(record *kgo.Record, err error) {
	outcome := done
	if errors.Is(err, kerr.KafkaStorageError) {
		outcome = refused
	} else if err != nil {
		outcome = unknown
	}
	w.failed(err)
	w.tell("wrote", fields{"write": written(record, err), "outcome": outcome})
}

func (w worker) read() {
	client := connect(kgo.ConsumeTopics("plain", "async", "compacted", "grpc-copies", "kafka-copies"))
	for {
		fetches := client.PollFetches(always)
		w.failed(fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) {
			w.tell("read", fields{"record": describe(record), "offset": record.Offset})
		})
	}
}

// copy starts afresh after any error, as an application that restarts would.
func (w worker) copy(running context.Context) {
	for number := 0; rest(running); {
		session := must(kgo.NewGroupTransactSession(options(
			kgo.TransactionalID(string(w)),
			kgo.ConsumerGroup(string(w)),
			kgo.InstanceID(string(w)),
			kgo.ConsumeTopics("plain"),
		)...))
		// This aborts what the last session left open, whose bookmarks the group would wait for.
		_, _, err := session.Client().ProducerID(always)
		w.failed(err)
		for count := 1; rest(running); count++ {
			fetches := session.PollRecords(running, maxCopies)
			if running.Err() != nil || w.failed(fetches.Err()) {
				break
			}
			if w.failed(w.transact(session, fetches.Records(), &number, count%abortEvery != 0)) {
				break
			}
		}
		session.Close()
	}
}

func (w worker) transact(
	session *kgo.GroupTransactSession, inputs []*kgo.Record, number *int, commit bool,
) error {
	if err := session.Begin(); err != nil {
		return err
	}
	var copies []*kgo.Record
	for _, input := range inputs {
		*number++
		copies = append(copies, &kgo.Record{
			Topic:     "kafka-copies",
			Partition: input.Partition,
			Key:       input.Key,
			Value:     input.Value,
			Headers:   stamp{w, *number, &input.Offset}.headers(),
		})
	}
	results := session.ProduceSync(always, copies...)
	writes := []fields{}
	for _, result := range results {
		writes = append(writes, written(result.Record, result.Err))
	}

	commit = !w.failed(results.FirstErr()) && commit
	committed, err := session.End(always, kgo.TransactionEndTry(commit))
	outcome := refused
	if commit && err != nil {
		outcome = unknown
	} else if committed {
		outcome = done
	}
	w.tell("transacted", fields{"writes": writes, "outcome": outcome})
	return err
}

func (w worker) bookmark(running context.Context) {
	admin := kadm.NewClient(connect())
	defer func() { admin.Close() }()
	for number := 1; rest(running); number++ {
		group := fmt.Sprintf("%s-%d", w, number%bookmarkGroups)
		stored, err := admin.FetchOffsets(always, group)
		// For this request, franz-go keeps a coordinator that it cannot dial, even one that has gone for good.
		if cause := new(net.OpError); errors.As(err, &cause) && cause.Op == "dial" {
			admin.Close()
			admin = kadm.NewClient(connect())
		}
		if w.failed(errors.Join(err, stored.Error())) {
			continue
		}
		found := 0
		if bookmark, exists := stored.Lookup("plain", 0); exists {
			found = must(strconv.Atoi(bookmark.Metadata))
		}
		w.tell("found_bookmark", fields{"group": group, "number": found})

		var next kadm.Offsets
		next.Add(kadm.Offset{Topic: "plain", LeaderEpoch: -1, Metadata: strconv.Itoa(number)})
		outcome := done
		if w.failed(admin.CommitAllOffsets(always, group, next)) {
			outcome = unknown
		}
		w.tell("bookmarked", fields{"group": group, "number": number, "outcome": outcome})
	}
}

func (w worker) visit(running context.Context) {
	for number := 1; rest(running); number++ {
		if !w.failed(visitAs(fmt.Sprintf("%s-%d", w, number))) {
			w.tell("visited", nil)
		}
	}
}

// visitAs writes in a transaction, reads in a group and commits, under a name never used again.
func visitAs(name string) error {
	limited, cancel := context.WithTimeout(always, time.Minute)
	defer cancel()
	producer := connect(kgo.TransactionalID(name))
	defer producer.Close()
	if err := producer.BeginTransaction(); err != nil {
		return err
	}
	if err := producer.ProduceSync(limited, &kgo.Record{Topic: "visits"}).FirstErr(); err != nil {
		return err
	}
	if err := producer.EndTransaction(limited, kgo.TryCommit); err != nil {
		return err
	}

	consumer := connect(kgo.ConsumerGroup(name), kgo.ConsumeTopics("visits"))
	defer consumer.Close()
	if err := consumer.PollRecords(limited, 1).Err(); err != nil {
		return err
	}
	return consumer.CommitUncommittedOffsets(limited)
}
