package pgtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

// BinEnv names the environment variable that chooses PostgreSQL's programs.
const BinEnv = "PGSHUNT_PG_BIN"

// neededPrograms tells a whole installation from one of client programs only.
var neededPrograms = []string{"postgres", "initdb", "pg_ctl", "pg_basebackup", "psql", "pgbench"}

// distributionDirs are where packages put programs that are not on PATH.
var distributionDirs = []string{
	"/usr/lib/postgresql/[1-9][0-9]/bin", // Debian, Ubuntu
	"/usr/pgsql-[1-9][0-9]/bin",          // the PostgreSQL project's RPMs
	"/usr/libexec/postgresql[1-9][0-9]",  // Alpine
	"/usr/lib/postgresql[1-9][0-9]/bin",  // openSUSE
	"/opt/homebrew/opt/postgresql*/bin",  // Homebrew on Apple silicon
	"/usr/local/opt/postgresql*/bin",     // Homebrew on Intel
}

var packageManagers = []struct {
	program  string
	asRoot   bool
	commands []string
}{
	{"apt-get", true, []string{"apt-get update", "env DEBIAN_FRONTEND=noninteractive apt-get install -y postgresql"}},
	{"dnf", true, []string{"dnf install -y postgresql-server postgresql-contrib"}},
	{"zypper", true, []string{"zypper --non-interactive install postgresql-server postgresql-contrib"}},
	{"pacman", true, []string{"pacman -S --noconfirm postgresql"}},
	{"apk", true, []string{"apk add postgresql postgresql-contrib"}},
	{"brew", false, []string{"brew install postgresql@18"}},
}

// BinDir returns the directory of PostgreSQL's programs: the one that BinEnv
// names, or else the first found through PATH, pg_config and the distributions'
// usual places. If there is none it says so on standard error and installs
// PostgreSQL with the machine's package manager.
func BinDir() (string, error) { return binDir() }

var binDir = sync.OnceValues(func() (string, error) { return locate(context.Background(), distributionDirs) })

func locate(ctx context.Context, patterns []string) (string, error) {
	if dir := os.Getenv(BinEnv); dir != "" {
		if err := checkBinDir(dir); err != nil {
			return "", fmt.Errorf("%s is not a directory of PostgreSQL's programs: %w", BinEnv, err)
		}
		return filepath.Abs(dir)
	}
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	// Search under the lock too, or a half-unpacked installation could be found.
	var dir string
	err = WithLock(filepath.Join(cache, "install.lock"), func() error {
		if dir = search(ctx, patterns); dir != "" {
			return nil
		}
		if err := install(ctx); err != nil {
			return err
		}
		if dir = search(ctx, patterns); dir == "" {
			return errors.New("its programs are not where they were expected")
		}
		return nil
	})
	if err != nil {
		return "", fmt.Errorf("installing PostgreSQL: %w; install it yourself, or set %s to the directory of initdb", err, BinEnv)
	}
	return dir, nil
}

func checkBinDir(dir string) error {
	for _, program := range neededPrograms {
		if _, err := os.Stat(filepath.Join(dir, program)); err != nil {
			return err
		}
	}
	return nil
}

func search(ctx context.Context, patterns []string) string {
	candidates := filepath.SplitList(os.Getenv("PATH"))
	if out, err := exec.CommandContext(ctx, "pg_config", "--bindir").Output(); err == nil {
		candidates = append(candidates, strings.TrimSpace(string(out)))
	}
	for _, pattern := range patterns {
		versions, _ := filepath.Glob(pattern) // The patterns are well formed.
		slices.Reverse(versions)              // Newest first.
		candidates = append(candidates, versions...)
	}
	for _, dir := range candidates {
		if filepath.IsAbs(dir) && checkBinDir(dir) == nil {
			return dir
		}
	}
	return ""
}

func install(ctx context.Context) error {
	for _, manager := range packageManagers {
		if _, err := exec.LookPath(manager.program); err != nil {
			continue
		}
		for _, command := range manager.commands {
			if manager.asRoot && os.Geteuid() != 0 {
				command = "sudo " + command
			}
			fmt.Fprintf(os.Stderr, "PostgreSQL was not found. To install it, running: %s\n", command)
			words := strings.Fields(command)
			cmd := exec.CommandContext(ctx, words[0], words[1:]...)
			cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
			if err := cmd.Run(); err != nil {
				return fmt.Errorf("%s: %w", command, err)
			}
		}
		return nil
	}
	return errors.New("no known package manager")
}
