package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protowire"
)

// encoded passes messages that are encoded already, so that the driver needs no generated stubs.
type encoded struct{}

func (encoded) Name() string { return "proto" }

func (encoded) Marshal(message any) ([]byte, error) { return message.([]byte), nil }

func (encoded) Unmarshal(data []byte, message any) error {
	*message.(*[]byte) = data
	return nil
}

func field(number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
}

// pipeline sends the numbers below count on one ProduceStream, a request each, without waiting for
// replies. It reads those meanwhile, or only at the end if the order is "send-first".
func pipeline(broker, topic, count, order string) error {
	total, err := strconv.Atoi(count)
	if err != nil {
		return err
	}
	plain := grpc.WithTransportCredentials(insecure.NewCredentials())
	connection, err := grpc.NewClient(broker, plain, grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer connection.Close()
	both := &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}
	stream, err := connection.NewStream(
		context.Background(), both, "/tidelog.v1.Log/ProduceStream", grpc.ForceCodec(encoded{}))
	if err != nil {
		return err
	}
	send := func() {
		defer stream.CloseSend()
		for n := range total {
			record := field(2, []byte(strconv.Itoa(n)))
			if stream.SendMsg(append(field(1, []byte(topic)), field(3, record)...)) != nil {
				return // Receiving gives the reason.
			}
		}
	}
	if order == "send-first" {
		send()
	} else {
		go send()
	}
	for replies := 0; ; replies++ {
		var reply []byte
		if err := stream.RecvMsg(&reply); errors.Is(err, io.EOF) {
			fmt.Println(replies)
			return nil
		} else if err != nil {
			return err
		}
	}
}
