package demo_test

import (
	"context"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/pgshunt/pgshunt/internal/cli"
	"github.com/pgshunt/pgshunt/internal/demo"
)

// TestMain lets the test binary stand in for pgshunt, which saves building it.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "serve" {
		os.Exit(cli.Run(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
	}
	os.Exit(m.Run())
}

func TestTour(t *testing.T) {
	var out strings.Builder
	if err := demo.Run(t.Context(), demo.Options{Pgshunt: os.Args[0], Exit: true}, &out); err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	for claim, pattern := range map[string]string{
		"only the second server has the table": `(?s) f +\|.*second> .* t +\|`,
		"the rule granted access":              `granted \n-+\n t\n`,
		"the preset made a topic":              `(?s)SHOW TOPICS;.* clicks .* moves `,
		"the source follows its upstream":      `3 \| strainer`,
	} {
		if !regexp.MustCompile(pattern).MatchString(out.String()) {
			t.Errorf("the tour does not show that %s:\n%s", claim, &out)
		}
	}
}
