// The workload's clients on the Kafka wire, made of franz-go. They do what those in
// src/workload/grpc.rs do, and print the events of src/history.rs as lines of JSON.
//
// A line on standard input stops all but the reader, and the end of the input ends the program.
package main

import (
	"bufio"
	"context"
	"flag"
	"io"
	"log"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var (
	broker        = flag.String("broker", "", "the broker's address, or several with commas between them")
	pause         = flag.Duration("pause", time.Second, "how long a worker rests between steps")
	patience      = flag.Duration("patience", time.Minute, "roughly how long a record is tried for")
	maxValueBytes = flag.Int("max-value-bytes", 1000, "values have a random size below this")
	visits        = flag.Bool("visits", false, "also have clients come and go")
	floods        = flag.Int("floods", 0, "run only this many producers, which flood the broker")
	rate          = flag.Int("rate", 1<<20, "the bytes that each of those offers in a second")
)

func main() {
	flag.Parse()
	if *broker == "" {
		log.Fatal("-broker is required")
	}
	input := bufio.NewReader(os.Stdin)
	running, stop := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	if *floods > 0 {
		for partition := range *floods {
			go flood(int32(partition))
		}
	} else {
		for _, topic := range []string{"plain", "async", "compacted"} {
			workers.Go(func() { worker("kafka-"+topic).write(running, topic) })
		}
		workers.Go(func() { worker("kafka-copier").copy(running) })
		workers.Go(func() { worker("kafka-bookmarker").bookmark(running) })
		if *visits {
			workers.Go(func() { worker("kafka-visitor").visit(running) })
		}
		go worker("kafka-reader").read()
	}

	_, err := input.ReadString('\n')
	stop()
	if err == nil {
		workers.Wait()
		worker("kafka").tell("stopped", nil)
		_, _ = io.Copy(io.Discard, input)
	}
}

// backoff is short, so that little of a run is spent in waiting.
const backoff = 50 * time.Millisecond

func options(more ...kgo.Opt) []kgo.Opt {
	return append([]kgo.Opt{
		kgo.SeedBrokers(strings.Split(*broker, ",")...),
		kgo.RetryBackoffFn(func(int) time.Duration { return backoff }),
		kgo.MetadataMinAge(backoff),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.FetchMaxWait(500 * time.Millisecond),
	}, more...)
}

func connect(more ...kgo.Opt) *kgo.Client {
	return must(kgo.NewClient(options(more...)...))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// rest waits for one pause, and tells whether to go on.
func rest(running context.Context) bool {
	select {
	case <-running.Done():
		return false
	case <-time.After(*pause):
		return true
	}
}

func flood(partition int32) {
	client := connect(kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.MaxBufferedBytes(16<<20))
	value := make([]byte, 64<<10)
	for range time.Tick(time.Second * time.Duration(len(value)) / time.Duration(*rate)) {
		client.Produce(context.Background(), &kgo.Record{Topic: "flood", Partition: partition, Value: value}, nil)
	}
}
