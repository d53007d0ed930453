// Command driver puts a Go client library behind the protocol that driver.py describes.
//
//	driver franz-go | sarama [KAFKA_VERSION]
//
// It also tries grpc-go on a long stream:
//
//	driver grpc-go BROKER TOPIC COUNT together|send-first
package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"
)

type request struct {
	Op, Broker, Topic, Codec  string
	Group, Member, Protocol   string
	Producer, ID, To, Value   string
	Static, Committed, Commit bool
	Partitions                int32
	Offset, Time, Timeout     int64
	Settings                  map[string]*string
	Records                   []record
	Login                     *login
}

type record struct {
	Offset    int64    `json:"offset"`
	EventTime int64    `json:"event_time"`
	Key       *string  `json:"key"`
	Value     *string  `json:"value"`
	Headers   []header `json:"headers"`
}

type header struct {
	Key   string  `json:"key"`
	Value *string `json:"value"`
}

type library interface {
	produce(request) ([]int64, error)
	read(request) ([]record, error)
	// consume acts as a member until the context is cancelled.
	consume(context.Context, request, *member) error
	transactional(request) (producer, error)
	relay(request) (string, error)
	administer(request) (any, error)
	// code gives Kafka's number for an error.
	code(error) int16
}

// producer holds a transactional id.
type producer interface {
	begin() error
	send(topic string, value []byte) error
	end(commit bool) error
	close()
}

var (
	members   = map[string]*member{}
	producers = map[string]producer{}
)

func main() {
	if args := os.Args[1:]; len(args) == 5 && args[0] == "grpc-go" {
		if err := pipeline(args[1], args[2], args[3], args[4]); err != nil {
			log.Fatal(err)
		}
		return
	}
	lib := choose(os.Args[1:])
	input, output := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var req request
		if err := input.Decode(&req); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		result, err := perform(lib, req)
		reply := map[string]any{"ok": result}
		if err != nil {
			reply = map[string]any{"error": err.Error(), "code": lib.code(err)}
		}
		if err := output.Encode(reply); err != nil {
			log.Fatal(err)
		}
	}
}

func choose(args []string) library {
	if len(args) > 0 && args[0] == "sarama" {
		return newSarama(args[1:])
	}
	return franz{}
}

func perform(lib library, req request) (any, error) {
	switch req.Op {
	case "produce":
		return lib.produce(req)
	case "read":
		return lib.read(req)
	case "join":
		members[req.Member] = join(lib, req)
		return nil, nil
	case "history":
		return members[req.Member].history()
	case "leave":
		return nil, members[req.Member].leave()
	case "txn_init":
		made, err := lib.transactional(req)
		producers[req.Producer] = made
		return nil, err
	case "txn_begin":
		return nil, producers[req.Producer].begin()
	case "txn_send":
		return nil, producers[req.Producer].send(req.Topic, []byte(req.Value))
	case "txn_end":
		return nil, producers[req.Producer].end(req.Commit)
	case "txn_close":
		producers[req.Producer].close()
		return nil, nil
	case "relay":
		return lib.relay(req)
	default:
		return lib.administer(req)
	}
}

// toBytes and toText keep null apart from empty.
func toBytes(text *string) []byte {
	if text == nil {
		return nil
	}
	return append([]byte{}, *text...)
}

func toText(bytes []byte) *string {
	if bytes == nil {
		return nil
	}
	text := string(bytes)
	return &text
}
