package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/pgshunt/pgshunt/internal/config"
	"github.com/pgshunt/pgshunt/internal/plan"
	"github.com/pgshunt/pgshunt/rewrite"
	"github.com/pgshunt/pgshunt/router"
)

func newExplain() *cobra.Command {
	var path string
	var client rewrite.Request
	cmd := &cobra.Command{
		Use:   "explain --config FILE SQL",
		Short: "Show where statements go and what they become, connecting to nothing",
		Long:  "Show where statements go and what they become, connecting to nothing.\nIf SQL is -, they are read from standard input.",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := config.Load(path)
			if err != nil {
				return err
			}
			sql := []byte(args[0])
			if args[0] == "-" {
				if sql, err = io.ReadAll(cmd.InOrStdin()); err != nil {
					return err
				}
			}
			client.Database = cmp.Or(client.Database, client.User)
			return explain(cmd.OutOrStdout(), cfg, client, strings.TrimPrefix(string(sql), "\ufeff"))
		},
	}
	configFlag(cmd, &path)
	cobra.CheckErr(cmd.MarkFlagRequired("config"))
	cmd.Flags().StringVarP(&client.User, "user", "U", "postgres", "the client's user `name`")
	cmd.Flags().StringVarP(&client.Database, "database", "d", "", "the client's database `name` (default the user's)")
	return cmd
}

func explain(out io.Writer, cfg *config.Config, client rewrite.Request, sql string) error {
	statements := router.Analyze([]byte(sql), client.Dialect).Statements
	if len(statements) == 0 {
		return errors.New("there is no statement to explain")
	}
	explainer := plan.NewExplainer(cfg)
	for _, s := range statements {
		client.SQL = sql[s.Start:s.End]
		e, err := explainer.Explain(client)
		if mistake, ok := errors.AsType[*rewrite.Error](err); ok {
			return locate(mistake, sql, s.Start)
		}
		if err != nil {
			return err
		}
		if _, err := io.WriteString(out, formatExplanation(e)); err != nil {
			return err
		}
	}
	return nil
}

// locate gives the line and column of a mistake in the statement at an offset.
func locate(mistake *rewrite.Error, sql string, start int) error {
	text := strings.TrimSpace(mistake.Message + "\n" + mistake.Hint)
	if mistake.Position == 0 {
		return errors.New(text)
	}
	before := sql[:start+mistake.Position-1]
	column := utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:])
	return fmt.Errorf("line %d, column %d: %s", strings.Count(before, "\n")+1, column+1, text)
}

func formatExplanation(e *plan.Explanation) string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s goes to %s", e.Command, e.Server)
	if e.Origin == "" {
		return b.String() + ", unchanged\n"
	}
	fmt.Fprintf(&b, ", and is planned by %s:\n", e.Origin)
	const indent = "\n     "
	for i, step := range e.Steps {
		fmt.Fprintf(&b, "%3d. on %s%s%s", i+1, step.Place, indent, strings.ReplaceAll(step.SQL, "\n", indent))
		if step.Undo != "" {
			b.WriteString(indent + "-- undo: " + strings.ReplaceAll(step.Undo, "\n", indent+"-- "))
		}
		b.WriteByte('\n')
	}
	return b.String()
}
