// Package standin is a stand-in for RisingWave, for tests and the demo. It is
// not RisingWave: it keeps a catalog and no data, and knows only the statements
// that the preset sends. It does refuse what RisingWave's source shows that
// RisingWave refuses, and it shares no parsing with package rewrite.
package standin

import (
	"errors"
	"net"
	"slices"
	"sync"
)

// Kafka is what the stand-in needs to see of Kafka and its registry.
type Kafka interface {
	HasTopic(topic string) bool
	// Schema returns the newest schema of a subject, or "".
	Schema(subject string) string
}

// Options describes a stand-in.
type Options struct {
	Kafka Kafka
	// Brokers and Registry are the addresses by which a statement must name
	// that Kafka. The stand-in never connects to an address.
	Brokers, Registry string
	// Password, if set, is asked of every user, by MD5.
	Password string
}

// ErrHangUp is what a hook returns to close the connection with no answer.
var ErrHangUp = errors.New("hang up")

// Server is a running stand-in. All its databases are the same one.
type Server struct {
	options  Options
	listener net.Listener
	running  sync.WaitGroup

	mu      sync.Mutex
	conns   map[net.Conn]bool // nil once closed
	objects map[string]*object
	log     []string
	hook    func(sql string) error
}

// Start listens on a free loopback port.
func Start(options Options) (*Server, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &Server{options: options, listener: listener, conns: make(map[net.Conn]bool), objects: make(map[string]*object)}
	s.running.Go(s.accept)
	return s, nil
}

func (s *Server) accept() {
	for {
		conn, err := s.listener.Accept()
		if err != nil {
			return
		}
		s.mu.Lock()
		if s.conns == nil {
			conn.Close()
		} else {
			s.conns[conn] = true
		}
		s.mu.Unlock()
		s.running.Go(func() {
			serve(s, conn)
			conn.Close()
			s.mu.Lock()
			defer s.mu.Unlock()
			delete(s.conns, conn)
		})
	}
}

// URL reaches the stand-in as RisingWave's default user and database.
func (s *Server) URL() string {
	return "postgres://root@" + s.listener.Addr().String() + "/dev?sslmode=disable"
}

// Close stops the stand-in and ends its connections.
func (s *Server) Close() {
	s.listener.Close()
	s.mu.Lock()
	for conn := range s.conns {
		conn.Close()
	}
	s.conns = nil
	s.mu.Unlock()
	s.running.Wait()
}

// Received returns every statement that it was asked to run, as it was sent.
func (s *Server) Received() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.log)
}

// Before sets a hook that is called before each statement, and may block. If it
// returns an error, the statement fails with it. A nil hook removes it.
func (s *Server) Before(hook func(sql string) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hook = hook
}

func (s *Server) run(session *session, sql string) (outcome, error) {
	s.mu.Lock()
	s.log = append(s.log, sql)
	hook := s.hook
	s.mu.Unlock()
	if hook != nil {
		if err := hook(sql); err != nil {
			return outcome{}, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	st := &statement{words: scan(sql), sql: sql, server: s, session: session}
	st.execute()
	return st.outcome, st.err
}
