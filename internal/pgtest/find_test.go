package pgtest

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// The package manager and sudo are stand-ins, and nothing else is on PATH.
func TestInstallsOnceWhenMissing(t *testing.T) {
	root := t.TempDir()
	for name, script := range map[string]string{
		"sudo": `exec "$@"`,
		"env":  `shift; exec "$@"`,
		"apt-get": `cd "$HOME"; echo "$1" >> calls; [ "$1" = install ] || exit 0
			/bin/mkdir 18; for name in ` + strings.Join(neededPrograms, " ") + `; do : > 18/$name; done`,
	} {
		check(t, os.WriteFile(filepath.Join(root, name), []byte("#!/bin/sh\n"+script), 0o700))
	}
	for _, name := range []string{"PATH", "HOME", "XDG_CACHE_HOME"} {
		t.Setenv(name, root)
	}
	t.Setenv(BinEnv, "")

	var packages sync.WaitGroup
	for range 3 {
		packages.Go(func() {
			if dir, err := locate(t.Context(), []string{root + "/[1-9][0-9]"}); dir != root+"/18" {
				t.Errorf("got %q and %v", dir, err)
			}
		})
	}
	packages.Wait()
	if calls, err := os.ReadFile(filepath.Join(root, "calls")); string(calls) != "update\ninstall\n" {
		t.Errorf("apt-get ran as %q, %v", calls, err)
	}

	t.Setenv(BinEnv, root)
	if _, err := locate(t.Context(), nil); err == nil || !strings.Contains(err.Error(), BinEnv) {
		t.Errorf("a wrong %s gave %v", BinEnv, err)
	}
}
