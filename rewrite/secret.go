package rewrite

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Mask is what stands in place of a secret.
const Mask = "********"

// passwords finds the password in a libpq connection string, in either form.
var passwords = regexp.MustCompile(
	`(?i)password\s*=\s*(?:'((?:[^'\\{]|\\.)+)'|([^\s'{]+))|://[^\s:/@]*:([^\s@{]+)@`)

// A masker copies a configuration without its secrets, and remembers them.
// Planning from that copy hides a secret however a template may spell it.
type masker struct {
	found []string
}

func (m *masker) config(c Config) Config {
	c.Secrets = mapValues(c.Secrets, m.secret)
	c.Vars = mapValues(c.Vars, m.passwords)
	c.Rules = slices.Clone(c.Rules)
	for i := range c.Rules {
		steps := slices.Clone(c.Rules[i].Steps)
		for j := range steps {
			steps[j].SQL, steps[j].Undo = m.passwords(steps[j].SQL), m.passwords(steps[j].Undo)
		}
		c.Rules[i].Steps = steps
	}
	c.RisingWave.FunctionLinks = mapValues(c.RisingWave.FunctionLinks, m.passwords)
	if c.Kafka != nil {
		kafka := *c.Kafka
		kafka.Login.Password = m.secret(kafka.Login.Password)
		kafka.RegistryLogin.Password = m.secret(kafka.RegistryLogin.Password)
		c.Kafka = &kafka
	}
	return c
}

func (m *masker) secret(text string) string {
	if text == "" {
		return ""
	}
	m.passwords(text) // a server may quote the password alone
	m.found = append(m.found, text)
	return Mask
}

func (m *masker) passwords(text string) string {
	return passwords.ReplaceAllStringFunc(text, func(match string) string {
		password := cmp.Or(passwords.FindStringSubmatch(match)[1:]...)
		m.found = append(m.found, password)
		at := strings.LastIndex(match, password)
		return match[:at] + Mask + match[at+len(password):]
	})
}

// spellings returns each secret as it is and as it stands in quotes. The
// longest comes first, since one may hold another.
func (m *masker) spellings() []string {
	var all []string
	for _, secret := range m.found {
		quoted := strings.ReplaceAll(secret, `'`, `''`)
		all = append(all, secret, quoted, strings.ReplaceAll(quoted, `\`, `\\`), strings.ReplaceAll(secret, `"`, `""`))
	}
	slices.SortFunc(all, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	return slices.Compact(all)
}

func mapValues(m map[string]string, f func(string) string) map[string]string {
	m = maps.Clone(m)
	for key, value := range m {
		m[key] = f(value)
	}
	return m
}

// Redact returns text with [Mask] in place of every secret: the values of
// [Config.Secrets], the Kafka passwords, and the password of any connection
// string in a variable or a template.
func (r *Rewriter) Redact(text string) string {
	for _, secret := range r.secrets {
		text = strings.ReplaceAll(text, secret, Mask)
	}
	return text
}
