// Package demo starts pgshunt in front of throwaway servers, and gives a tour.
package demo

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	"github.com/pgshunt/pgshunt/internal/kafka/kafkatest"
	"github.com/pgshunt/pgshunt/internal/pgtest"
	"github.com/pgshunt/pgshunt/internal/standin"
)

//go:embed pgshunt.yaml
var configTemplate string

const configName = "pgshunt.yaml"

// Options configures the demo.
type Options struct {
	// Pgshunt is the proxy's program.
	Pgshunt string
	// Exit ends the demo after the tour.
	Exit bool
}

// Run gives the tour, waits until ctx ends, and removes all that it started.
func Run(ctx context.Context, opts Options, out io.Writer) (err error) {
	fmt.Fprintln(out, "Starting two PostgreSQL servers, stand-ins for Kafka and RisingWave, and pgshunt.")
	var s stack
	defer func() {
		if ctx.Err() != nil {
			err = nil // Ctrl-C is the way out, at any point.
		}
		fmt.Fprintln(out, "\nCleaning up.")
		err = errors.Join(err, s.close())
	}()
	if err := s.start(ctx, opts.Pgshunt); err != nil {
		return err
	}
	if err := s.tour(ctx, out); err != nil {
		return fmt.Errorf("%w\npgshunt's log:\n%s", err, s.proxy.Log())
	}
	if opts.Exit {
		return nil
	}
	fmt.Fprintf(out, `
== Your turn

Through the proxy:      %s '%s'
The source's upstream:  %[1]s '%[3]s'
Metrics:                http://%s/metrics
The configuration:      %s

In the first, try \c dev for the streaming preset, or \c pgshunt and SHOW POOLS; for the console.
Ctrl-C here stops everything and removes its files.
`, s.main.Program("psql"), s.url("demo"), s.second.URL("shop"), s.admin, filepath.Join(s.proxy.Dir, configName))
	<-ctx.Done()
	return nil
}

// stack is the proxy and all that is behind it.
type stack struct {
	main, second  *pgtest.Server
	kafka         *kafkatest.Kafka
	stream        *standin.Server
	proxy         *pgtest.Daemon
	listen, admin string

	closers []func() error
}

func (s *stack) start(ctx context.Context, pgshunt string) (err error) {
	for _, server := range []**pgtest.Server{&s.main, &s.second} {
		if *server, err = pgtest.Start(ctx, pgtest.Options{Logical: true}); err != nil {
			return err
		}
		s.closers = append(s.closers, (*server).Close)
	}
	err = errors.Join(
		s.main.Exec(ctx, "postgres", "CREATE DATABASE demo", "CREATE ROLE reporting"),
		s.second.Exec(ctx, "postgres", "CREATE DATABASE shop"),
		s.second.Exec(ctx, "shop", `
			CREATE TABLE products (id int PRIMARY KEY, name text, price numeric);
			INSERT INTO products VALUES (1, 'kettle', 25), (2, 'teapot', 18);
			CREATE PUBLICATION catalogue FOR ALL TABLES`),
	)
	if err != nil {
		return err
	}
	if err := s.startStandIns(); err != nil {
		return err
	}
	return s.startProxy(ctx, pgshunt)
}

func (s *stack) startStandIns() (err error) {
	if s.kafka, err = kafkatest.Start(); err != nil {
		return err
	}
	s.closers = append(s.closers, func() error { s.kafka.Close(); return nil })
	s.stream, err = standin.Start(standin.Options{Kafka: s.kafka, Brokers: s.kafka.Broker(), Registry: s.kafka.Registry.URL()})
	if err != nil {
		return err
	}
	s.closers = append(s.closers, func() error { s.stream.Close(); return nil })
	return nil
}

func (s *stack) startProxy(ctx context.Context, pgshunt string) (err error) {
	for _, addr := range []*string{&s.listen, &s.admin} {
		if *addr, err = pgtest.FreeAddr(); err != nil {
			return err
		}
	}
	values := map[string]string{
		"LISTEN": s.listen, "ADMIN": s.admin, "SECRET": rand.Text(),
		"MAIN": s.main.URL(""), "SECOND": s.second.URL(""), "SHOP": s.second.URL("shop"),
		"STREAM": s.stream.URL(), "BROKER": s.kafka.Broker(), "REGISTRY": s.kafka.Registry.URL(),
	}
	s.proxy, err = pgtest.StartDaemon(ctx, pgtest.DaemonOptions{
		Command: []string{pgshunt, "serve", "--config", configName},
		Addr:    s.listen,
		Files: map[string]string{
			configName:  os.Expand(configTemplate, func(name string) string { return values[name] }),
			"users.txt": fmt.Sprintf("%q %q\n", pgtest.User, pgtest.Password),
		},
	})
	if err != nil {
		return err
	}
	s.closers = append(s.closers, s.proxy.Close)
	return nil
}

// url reaches a database through the proxy.
func (s *stack) url(database string) string {
	u := url.URL{Scheme: "postgres", User: url.UserPassword(pgtest.User, pgtest.Password), Host: s.listen, Path: database}
	return u.String()
}

func (s *stack) close() (err error) {
	for _, closer := range slices.Backward(s.closers) {
		err = errors.Join(err, closer())
	}
	return err
}
