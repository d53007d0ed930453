package main

import (
	"encoding/json"
	"log"
	"os"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A worker is the name under which one client's events are recorded.
type worker string

type fields map[string]any

const (
	done    = "done"
	refused = "refused"
	unknown = "unknown"
)

type stamp struct {
	Writer worker `json:"writer"`
	Number int    `json:"number"`
	Source *int64 `json:"source"`
}

var printing sync.Mutex

func (w worker) tell(fact string, details fields) {
	line := must(json.Marshal(fields{"worker": w, "fact": fields{fact: details}}))
	printing.Lock()
	defer printing.Unlock()
	if _, err := os.Stdout.Write(append(line, '\n')); err != nil {
		log.Fatal(err)
	}
}

// failed records an error, and tells whether there was one.
func (w worker) failed(err error) bool {
	if err != nil {
		w.tell("failed", fields{"error": err.Error()})
	}
	return err != nil
}

func (s stamp) headers() []kgo.RecordHeader {
	return []kgo.RecordHeader{{Key: "stamp", Value: must(json.Marshal(s))}}
}

func describe(record *kgo.Record) fields {
	return fields{
		"topic":     record.Topic,
		"partition": record.Partition,
		"key":       string(record.Key),
		"stamp":     json.RawMessage(record.Headers[0].Value),
	}
}

// written describes a record that was sent, with its offset if it was acknowledged.
func written(record *kgo.Record, err error) fields {
	if err != nil {
		return fields{"record": describe(record)}
	}
	return fields{"record": describe(record), "offset": record.Offset}
}
