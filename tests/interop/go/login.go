package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"log"
	"os"

	"github.com/IBM/sarama"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// login is nil for a broker that has neither TLS nor users.
type login struct{ CA, Identity, Mechanism, User, Password string }

func (l *login) tls() *tls.Config {
	authority, err := os.ReadFile(l.CA)
	if err != nil {
		log.Fatal(err)
	}
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AppendCertsFromPEM(authority)
	if l.Identity != "" {
		identity, err := tls.LoadX509KeyPair(l.Identity, l.Identity)
		if err != nil {
			log.Fatal(err)
		}
		config.Certificates = []tls.Certificate{identity}
	}
	return config
}

func (l *login) mechanism() sasl.Mechanism {
	switch l.Mechanism {
	case "SCRAM-SHA-256":
		return scram.Auth{User: l.User, Pass: l.Password}.AsSha256Mechanism()
	case "SCRAM-SHA-512":
		return scram.Auth{User: l.User, Pass: l.Password}.AsSha512Mechanism()
	}
	return plain.Auth{User: l.User, Pass: l.Password}.AsMechanism()
}

func (l *login) franzOptions() []kgo.Opt {
	if l == nil {
		return nil
	}
	options := []kgo.Opt{kgo.DialTLSConfig(l.tls())}
	if l.Mechanism != "" {
		options = append(options, kgo.SASL(l.mechanism()))
	}
	return options
}

func (l *login) configureSarama(config *sarama.Config) {
	if l == nil {
		return
	}
	config.Net.TLS.Enable, config.Net.TLS.Config = true, l.tls()
	config.Net.SASL.Enable = l.Mechanism != ""
	config.Net.SASL.Mechanism = sarama.SASLMechanism(l.Mechanism)
	config.Net.SASL.User, config.Net.SASL.Password = l.User, l.Password
	config.Net.SASL.SCRAMClientGeneratorFunc = func() sarama.SCRAMClient {
		return &saramaScram{mechanism: l.mechanism()}
	}
}

// saramaScram lends franz-go's SCRAM to Sarama, which carries the messages but does not compute them.
type saramaScram struct {
	mechanism sasl.Mechanism
	session   sasl.Session
	isDone    bool
}

func (*saramaScram) Begin(_, _, _ string) error { return nil }
func (s *saramaScram) Done() bool               { return s.isDone }

func (s *saramaScram) Step(challenge string) (string, error) {
	var reply []byte
	var err error
	if s.session == nil {
		s.session, reply, err = s.mechanism.Authenticate(context.Background(), "")
	} else {
		s.isDone, reply, err = s.session.Challenge([]byte(challenge))
	}
	return string(reply), err
}
