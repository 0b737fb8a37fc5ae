package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"text/template"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/pgshunt/pgshunt/internal/pgtest"
)

const startTimeout = 20 * time.Second

// setup is what a proxy's command and configuration templates can refer to.
// docs/benchmarks.md describes the fields.
type setup struct {
	Listen, Host, Port string
	Admin, Unused      string
	Server             serverSetup
	Mode               string
	PoolSize           int
	MaxClients         int
	TLS                bool
	Prepares           bool
	Loops              int
	Rules              int
}

type serverSetup struct {
	// URL has the harness's own user, and names no database.
	URL, Host, Port   string
	SSLMode, RootCert string
}

// instance is a contender that is ready for one row.
type instance struct {
	contender
	tuning Tuning
	// urls are where the clients connect: one URL for each user and database.
	urls []url.URL
	// daemon is nil unless the harness started a proxy.
	daemon *pgtest.Daemon
	admin  string
}

// launch sets a contender up for a row.
func (r *runner) launch(ctx context.Context, w workload, c contender, tuning Tuning) (*instance, error) {
	upstream, err := r.server.upstream(ctx, w)
	if err != nil {
		return nil, err
	}
	in := &instance{contender: c, tuning: tuning}
	front := upstream
	switch {
	case c.addr != "":
		front.Host = c.addr
	case c.command != nil:
		if front.Host, err = in.startProxy(ctx, r, w, upstream); err != nil {
			return nil, err
		}
		if !c.relay && !w.tls {
			front.RawQuery = "sslmode=disable"
		}
	}
	in.urls = r.server.logins(w, front)
	if err := in.fillPools(ctx, min(tuning.PoolSize, max(1, w.clients/len(in.urls)))); err != nil {
		return nil, errors.Join(in.explain(err), in.close())
	}
	return in, nil
}

// fillPools holds size transactions open at once in each pool. A proxy that
// opens server connections one by one would otherwise do so while it is timed.
func (in *instance) fillPools(ctx context.Context, size int) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	var conns []*pgconn.PgConn
	defer func() {
		for _, conn := range conns {
			conn.Close(ctx)
		}
	}()
	for _, u := range in.urls {
		for range size {
			conn, err := pgconn.Connect(ctx, u.String())
			if err != nil {
				return err
			}
			conns = append(conns, conn)
			if err := errors.Join(conn.Exec(ctx, "BEGIN").Close(), pointRead(ctx, conn)); err != nil {
				return err
			}
		}
	}
	for _, conn := range conns {
		if err := conn.Exec(ctx, "COMMIT").Close(); err != nil {
			return err
		}
	}
	return nil
}

// startProxy returns the address of the proxy that it has started.
func (in *instance) startProxy(ctx context.Context, r *runner, w workload, upstream url.URL) (string, error) {
	s, err := in.setup(r, w, upstream)
	if err != nil {
		return "", err
	}
	opts := pgtest.DaemonOptions{
		Addr:         s.Listen,
		Files:        map[string]string{"users.txt": r.server.usersFile},
		Unprivileged: in.unprivileged,
	}
	copies := map[string]string{}
	if s.Server.RootCert != "" {
		copies["ca.crt"] = s.Server.RootCert
	}
	if w.tls {
		copies["server.crt"], copies["server.key"] = r.server.certs.Server.Cert, r.server.certs.Server.Key
	}
	for name, path := range copies {
		content, err := os.ReadFile(path)
		if err != nil {
			return "", err
		}
		opts.Files[name] = string(content)
	}
	for name, text := range in.configs {
		if opts.Files[name], err = s.fill(name, text); err != nil {
			return "", err
		}
	}
	for _, text := range in.command {
		word, err := s.fill("command", text)
		if err != nil {
			return "", err
		}
		opts.Command = append(opts.Command, word)
	}

	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	in.admin = s.Admin
	in.daemon, err = pgtest.StartDaemon(ctx, opts)
	return s.Listen, err
}

func (in *instance) setup(r *runner, w workload, upstream url.URL) (setup, error) {
	const spareClients = 100
	upstream.Path = ""
	s := setup{
		Server: serverSetup{
			URL:      upstream.String(),
			Host:     upstream.Hostname(),
			Port:     upstream.Port(),
			SSLMode:  upstream.Query().Get("sslmode"),
			RootCert: upstream.Query().Get("sslrootcert"),
		},
		Mode:       "transaction",
		PoolSize:   in.tuning.PoolSize,
		MaxClients: max(w.clients, r.opts.IdleClients) + spareClients,
		TLS:        w.tls,
		Prepares:   w.prepares,
		Loops:      r.opts.Loops,
		Rules:      in.rules,
	}
	if w.session {
		s.Mode = "session"
	}
	var err error
	for _, addr := range []*string{&s.Listen, &s.Admin, &s.Unused} {
		if *addr, err = pgtest.FreeAddr(); err != nil {
			return s, err
		}
	}
	s.Host, s.Port, err = net.SplitHostPort(s.Listen)
	return s, err
}

func (s setup) fill(name, text string) (string, error) {
	parsed, err := template.New(name).Parse(text)
	if err != nil {
		return "", err
	}
	var filled strings.Builder
	err = parsed.Execute(&filled, s)
	return filled.String(), err
}

func (in *instance) close() error {
	if in.daemon == nil {
		return nil
	}
	return in.daemon.Close()
}

// explain adds the end of the proxy's log to an error.
func (in *instance) explain(err error) error {
	const tail = 2000
	if err == nil || in.daemon == nil {
		return err
	}
	log := in.daemon.Log()
	if log == "" {
		return err
	}
	return fmt.Errorf("%w\nThe end of %s's log:\n%s", err, in.name, log[max(0, len(log)-tail):])
}

// processes returns the proxy's process and its descendants, or none.
func (in *instance) processes() (processes, error) {
	if in.daemon == nil {
		return nil, nil
	}
	pids := processes{in.daemon.PID}
	for i := 0; i < len(pids); i++ {
		children, err := pgtest.Children(pids[i])
		if err != nil {
			return nil, err
		}
		pids = append(pids, children...)
	}
	return pids, nil
}

// getAdmin reads a page from pgshunt's HTTP endpoint.
func (in *instance) getAdmin(ctx context.Context, path string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+in.admin+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, errors.New(path + ": " + response.Status)
	}
	return io.ReadAll(response.Body)
}
