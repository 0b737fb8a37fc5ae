// Package drivers installs other languages' PostgreSQL drivers, at pinned
// versions, for the interoperability tests and the benchmark harness. Each goes
// into the user's cache on first use, through its language's package manager.
package drivers

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/pgshunt/pgshunt/internal/pgtest"
)

// The versions that are installed.
const (
	PsycopgVersion      = "3.3.9"
	AsyncpgVersion      = "0.32.0"
	PgjdbcVersion       = "42.7.15"
	NodePostgresVersion = "8.23.1"
)

// Python returns the path of an interpreter that has psycopg and asyncpg.
func Python(ctx context.Context) (string, error) {
	dir, err := install(ctx, "python",
		"python3 -m venv venv",
		"venv/bin/pip install --quiet psycopg[binary]=="+PsycopgVersion+" asyncpg=="+AsyncpgVersion)
	return filepath.Join(dir, "venv", "bin", "python"), err
}

// JDBC returns the path of pgjdbc's jar.
func JDBC(ctx context.Context) (string, error) {
	dir, err := install(ctx, "java",
		"mvn --batch-mode --quiet dependency:copy -DoutputDirectory=. -Dartifact=org.postgresql:postgresql:"+PgjdbcVersion)
	return filepath.Join(dir, "postgresql-"+PgjdbcVersion+".jar"), err
}

// Node returns a NODE_PATH that has node-postgres and its COPY and cursor add-ons.
func Node(ctx context.Context) (string, error) {
	dir, err := install(ctx, "node",
		"npm install --prefix . --no-audit --no-fund --ignore-scripts pg@"+NodePostgresVersion+" pg-copy-streams@7.0.0 pg-cursor@2.22.0")
	return filepath.Join(dir, "node_modules"), err
}

// install runs commands in a directory named after them, unless they have
// already succeeded there.
func install(ctx context.Context, language string, commands ...string) (string, error) {
	cache, err := pgtest.CacheDir()
	if err != nil {
		return "", err
	}
	key := sha256.Sum256(fmt.Append(nil, commands))
	dir := filepath.Join(cache, fmt.Sprintf("%s-%x", language, key[:8]))
	done := filepath.Join(dir, "installed")
	return dir, pgtest.WithLock(dir+".lock", func() error {
		if _, err := os.Stat(done); err == nil {
			return nil
		}
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		for _, command := range commands {
			fmt.Fprintf(os.Stderr, "Installing drivers in %s: %s\n", dir, command)
			words := strings.Fields(command)
			cmd := exec.CommandContext(ctx, words[0], words[1:]...)
			cmd.Dir = dir
			if out, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("%s: %w\n%s", command, err, out)
			}
		}
		return os.WriteFile(done, nil, 0o600)
	})
}
