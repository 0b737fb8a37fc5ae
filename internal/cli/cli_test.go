package cli_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/internal/cli"
	"github.com/pgshunt/pgshunt/internal/pgtest"
)

// pgshunt runs a command line, and returns its status and all that it printed.
func pgshunt(t *testing.T, args ...string) (int, string) {
	t.Helper()
	var out strings.Builder
	status := cli.Run(t.Context(), args, strings.NewReader(""), &out, &out)
	return status, out.String()
}

func saveFile(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestCommandLine(t *testing.T) {
	dir := t.TempDir()
	const server = "servers: {main: {url: 'postgres://db'}}\n"
	saveFile(t, dir+"/users", "al pw")
	saveFile(t, dir+"/hba", "\nhostssl all all all cert")
	for _, tt := range []struct {
		args   []string
		status int
		want   []string
	}{
		{nil, 0, []string{"Usage:", "check"}},
		{[]string{"version"}, 0, []string{"pgshunt ", " go1."}},
		{[]string{"completion", "bash"}, 0, []string{"__start_pgshunt"}},
		{[]string{"__complete", "capture", ""}, 0, []string{"install\nremove\nstatus\n"}},
		{[]string{"__complete", "tail", "url", "--op", ""}, 0, []string{"truncate\n"}},
		{[]string{"__complete", "serve", "--upstream", ""}, 0, []string{"NoFileComp"}},
		{[]string{"__complete", "serve", "--config", ""}, 0, []string{"yaml\n", "FilterFileExt"}},
		{[]string{"chek"}, 2, []string{"Did you mean", "--help"}},
		{[]string{"check"}, 2, []string{`"config" not set`, "pgshunt check --help"}},
		{[]string{"check", "-c", dir + "/missing"}, 1, []string{"no such file"}},
		{[]string{"check", "-c", saveFile(t, dir+"/good", server)}, 0, []string{"ok: session mode; servers: main"}},
		{[]string{"check", "-c", saveFile(t, dir+"/bad", server+"loop: 1")}, 1, []string{"/bad: line 2: loop: unknown key"}},
		{
			[]string{"check", "-c", saveFile(t, dir+"/files", server+"auth: {users_file: users, hba_file: hba}\ntls: {cert: c, key: k}")},
			1, []string{"tls.cert", "/users: line 1: ", "/hba: line 2: checking a client certificate needs tls.client_ca"},
		},
	} {
		status, out := pgshunt(t, tt.args...)
		for _, want := range tt.want {
			if status != tt.status || !strings.Contains(out, want) {
				t.Errorf("%q: status %d, want %d and %q in:\n%s", tt.args, status, tt.status, want, out)
			}
		}
	}
}

func TestEveryExamplePassesCheck(t *testing.T) {
	dir, certs := t.TempDir(), pgtest.NewCerts(t)
	if err := os.CopyFS(dir, os.DirFS("../../docs/examples")); err != nil {
		t.Fatal(err)
	}
	for name, file := range map[string]string{"server.crt": certs.Server.Cert, "server.key": certs.Server.Key} {
		if err := os.Symlink(file, filepath.Join(dir, name)); err != nil {
			t.Fatal(err)
		}
	}
	examples, _ := filepath.Glob(dir + "/*.yaml")
	if len(examples) == 0 {
		t.Fatal("no examples")
	}
	for _, path := range examples {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, variable := range regexp.MustCompile(`\$\{(\w+)\}`).FindAllStringSubmatch(string(text), -1) {
			t.Setenv(variable[1], "an-example-of-some-length")
		}
		if status, out := pgshunt(t, "check", "--config", path); status != 0 {
			t.Error(out)
		}
	}
}
