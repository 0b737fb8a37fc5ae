package pgtest

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/pgshunt/pgshunt/internal/scram"
)

var initdbFlags = []string{"--username", User, "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"}

// quickSalting is for the superuser's password. Tests log in thousands of times,
// and the usual 4096 iterations are slow under the race detector. lib/pq
// accepts no fewer than these.
var quickSalting = scram.Salting{Salt: "pgshunt-pgtest-0", Iterations: 1000}

// initData fills the data directory. Copying initdb's output from a cache is
// several times faster than running it.
func (s *Server) initData(ctx context.Context) error {
	program, err := os.Stat(s.Program("postgres"))
	if err != nil {
		return err
	}
	cache, err := CacheDir()
	if err != nil {
		return err
	}
	key := sha256.Sum256(fmt.Append(nil, s.opts.Bin, program.ModTime().Unix(), initdbFlags, Password, quickSalting))
	template := filepath.Join(cache, fmt.Sprintf("initdb-%x", key[:8]))

	err = WithLock(template+".lock", func() error {
		if _, err := os.Stat(template); err == nil {
			return nil
		}
		return s.makeTemplate(ctx, template)
	})
	if err != nil {
		return err
	}
	if err := os.Mkdir(s.DataDir(), 0o700); err != nil {
		return err
	}
	if err := os.CopyFS(s.DataDir(), os.DirFS(template)); err != nil {
		return err
	}
	return s.owner.own(s.DataDir())
}

// makeTemplate runs initdb in the server's directory, since its owner may have
// no access to the cache.
func (s *Server) makeTemplate(ctx context.Context, template string) error {
	output, password := filepath.Join(s.Dir, "initdb"), filepath.Join(s.Dir, "password")
	keys, err := scram.Derive(Password, quickSalting)
	if err != nil {
		return err
	}
	if err := s.owner.writeFile(password, keys.Verifier().String()); err != nil {
		return err
	}
	if err := s.run(ctx, "initdb", append([]string{"--pgdata", output, "--pwfile", password}, initdbFlags...)...); err != nil {
		return err
	}
	partial := template + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return err
	}
	if err := os.CopyFS(partial, os.DirFS(output)); err != nil {
		return err
	}
	return errors.Join(os.Rename(partial, template), os.RemoveAll(output))
}

// CacheDir returns this project's directory in the user's cache, creating it.
// Anything in it may be deleted between runs.
func CacheDir() (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "pgshunt")
	return dir, os.MkdirAll(dir, 0o700)
}

// WithLock calls f while holding a lock on a file, to keep out the other test
// packages that go test runs at the same time.
func WithLock(path string, f func() error) error {
	lock, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return fmt.Errorf("locking %s: %w", path, err)
	}
	return f()
}
