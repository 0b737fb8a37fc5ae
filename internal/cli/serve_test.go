package cli_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/pgshunt/pgshunt/internal/cli"
	"github.com/pgshunt/pgshunt/internal/pgtest"
)

// serving is a serve command that runs in the test's own process.
type serving struct {
	log    chan string
	status chan int
}

func startServe(t *testing.T, args ...string) serving {
	t.Helper()
	s := serving{log: make(chan string, 1000), status: make(chan int, 1)}
	r, w := io.Pipe()
	go func() {
		defer close(s.log)
		for lines := bufio.NewScanner(r); lines.Scan(); {
			s.log <- lines.Text()
		}
	}()
	go func() {
		defer w.Close()
		s.status <- cli.Run(t.Context(), append([]string{"serve"}, args...), nil, w, w)
	}()
	t.Cleanup(func() {
		for line := range s.log { // until it has stopped
			t.Log(line)
		}
	})
	return s
}

// await returns the next line of the log that holds text.
func (s serving) await(t *testing.T, text string) string {
	t.Helper()
	for line := range s.log {
		if strings.Contains(line, text) {
			return line
		}
		t.Log(line)
	}
	t.Fatalf("serve ended without logging %q", text)
	return ""
}

func signalSelf(t *testing.T, sig syscall.Signal) {
	t.Helper()
	if err := syscall.Kill(os.Getpid(), sig); err != nil {
		t.Fatal(err)
	}
}

func TestServeFromFlags(t *testing.T) {
	pg := pgtest.Shared(t)
	s := startServe(t, "--upstream", "postgres://"+pg.Addr(), "--listen", "127.0.0.1:0")
	_, address, _ := strings.Cut(s.await(t, "msg=listening"), "address=")
	conn := pgtest.Connect(t, strings.Replace(pg.URL("postgres"), pg.Addr(), strings.Fields(address)[0], 1))
	if _, err := conn.Exec(t.Context(), "BEGIN"); err != nil {
		t.Fatal(err)
	}
	signalSelf(t, syscall.SIGINT)
	if status := <-s.status; status != 0 || conn.Ping(t.Context()) == nil {
		t.Errorf("status %d, or the client is still served", status)
	}
}

func TestServeReloadsAndDrains(t *testing.T) {
	pg := pgtest.Shared(t)
	first, second := pg.NewDatabase(t), pg.NewDatabase(t)
	path := t.TempDir() + "/pgshunt.yaml"
	save := func(database, more string) {
		saveFile(t, path, fmt.Sprintf("listen: 127.0.0.1:0\nlog: {format: json}\nservers: {main: {url: %q}}\n%s", pg.URL(database), more))
	}
	save(first, "")
	s := startServe(t, "--config", path)
	var listening struct{ Address string }
	if err := json.Unmarshal([]byte(s.await(t, `"listening"`)), &listening); err != nil {
		t.Fatal(err)
	}
	url := strings.Replace(pg.URL("postgres"), pg.Addr(), listening.Address, 1)
	reaches := func(want string) {
		t.Helper()
		var got string
		conn := pgtest.Connect(t, url)
		defer conn.Close(t.Context())
		if err := conn.QueryRow(t.Context(), "SELECT current_database()").Scan(&got); got != want {
			t.Fatalf("reached %q, want %q (%v)", got, want, err)
		}
	}

	save(second, "mistake: 1")
	signalSelf(t, syscall.SIGHUP)
	s.await(t, "line 4: mistake")
	reaches(first)
	save(second, "")
	signalSelf(t, syscall.SIGHUP)
	s.await(t, `"reloaded"`)
	reaches(second)

	tx, err := pgtest.Connect(t, url).Begin(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	signalSelf(t, syscall.SIGTERM)
	s.await(t, `"stopping"`)
	if _, err := tx.Exec(t.Context(), "SELECT 1"); err != nil {
		t.Errorf("a transaction did not outlive SIGTERM: %v", err)
	}
	signalSelf(t, syscall.SIGTERM)
	if status := <-s.status; status != 0 {
		t.Errorf("status %d", status)
	}
}

func TestServeUsage(t *testing.T) {
	for args, want := range map[string]string{
		"":                                       "[upstream config] is required",
		"-c x --pool-size 1":                     "none of the others can be",
		"--upstream db":                          "--upstream: expected a URL",
		"--upstream postgres://db --pool-size 0": "--pool-size: expected more than 0",
		"--upstream postgres://db --pool-mode x": "--pool-mode: expected one of",
		"--upstream postgres://db --listen x":    "--listen: expected host:port",
	} {
		if status, out := pgshunt(t, strings.Fields("serve "+args)...); status == 0 || !strings.Contains(out, want) {
			t.Errorf("%s: status %d: %s", args, status, out)
		}
	}
}

func TestServeWarnsOnlyOfClientsThatWereAskedFor(t *testing.T) {
	path := t.TempDir() + "/pgshunt.yaml"
	const config = "listen: 127.0.0.1:0\nservers: {main: {url: 'postgres://127.0.0.1'}}\n"
	saveFile(t, path, config)
	s := startServe(t, "--config", path)
	if first := s.await(t, ""); !strings.Contains(first, "msg=listening") || !strings.Contains(first, "max_clients=") {
		t.Errorf("the log begins with %s", first)
	}
	saveFile(t, path, config+"limits: {clients: 2000000000}")
	signalSelf(t, syscall.SIGHUP)
	s.await(t, "level=WARN msg=\"the limit on open files")
	signalSelf(t, syscall.SIGINT)
}
