package main

import (
	"context"
	"sync"
)

// member is a group's member that runs in the background, and what has happened to it.
type member struct {
	cancel context.CancelFunc
	done   chan struct{}

	mutex             sync.Mutex
	assigned, revoked []int32
	values            []string
	err               error
}

func join(lib library, req request) *member {
	ctx, cancel := context.WithCancel(context.Background())
	m := &member{cancel: cancel, done: make(chan struct{})}
	m.assigned, m.revoked, m.values = []int32{}, []int32{}, []string{}
	go func() {
		defer close(m.done)
		err := lib.consume(ctx, req, m)
		m.update(func() { m.err = err })
	}()
	return m
}

func (m *member) update(change func()) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	change()
}

func (m *member) gain(partitions []int32) {
	m.update(func() { m.assigned = append(m.assigned, partitions...) })
}

func (m *member) lose(partitions []int32) {
	m.update(func() { m.revoked = append(m.revoked, partitions...) })
}

func (m *member) receive(value []byte) {
	m.update(func() { m.values = append(m.values, string(value)) })
}

func (m *member) history() (any, error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return map[string]any{"assigned": m.assigned, "revoked": m.revoked, "values": m.values}, m.err
}

func (m *member) leave() error {
	m.cancel()
	<-m.done
	return m.err
}
