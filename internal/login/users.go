package login

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/pgshunt/pgshunt/internal/scram"
)

// Secret is what a password is checked against. At most one field is set.
type Secret struct {
	Password string
	// MD5 is in the form of upstream.HashMD5.
	MD5      string
	Verifier scram.Verifier
}

var md5Hash = regexp.MustCompile(`^(?i)md5[0-9a-f]{32}$`)

// parseSecret tells a stored password's form by its shape, as a server does.
func parseSecret(text string) (Secret, error) {
	if v, ok := scram.ParseVerifier(text); ok {
		return Secret{Verifier: v}, nil
	}
	switch {
	case strings.HasPrefix(strings.ToUpper(text), scram.Mechanism+"$"):
		return Secret{}, errors.New("expected a whole verifier, SCRAM-SHA-256$iterations:salt$StoredKey:ServerKey")
	case md5Hash.MatchString(text):
		return Secret{MD5: strings.ToLower(text)}, nil
	default:
		return Secret{Password: text}, nil
	}
}

// Users is a users file: each user's Secret, which may be empty.
type Users map[string]Secret

// splitUserLine reads two quoted fields. PgBouncer ignores what follows them.
func splitUserLine(line string) (user, password string, ok bool) {
	const space = " \t\f"
	user, rest, hasUser := cutQuoted(line)
	password, rest, hasPassword := cutQuoted(strings.TrimLeft(rest, space))
	return user, password, hasUser && user != "" && hasPassword && (rest == "" || strings.IndexAny(rest, space+";#") == 0)
}

// cutQuoted takes a field in double quotes, in which a quote is written twice.
func cutQuoted(text string) (field, rest string, ok bool) {
	for rest = text; strings.HasPrefix(rest, `"`); {
		if _, rest, ok = strings.Cut(rest[1:], `"`); !ok {
			break
		}
	}
	if !ok {
		return "", "", false
	}
	return strings.ReplaceAll(text[1:len(text)-len(rest)-1], `""`, `"`), rest, true
}

// ParseUsers reads the form of PgBouncer's userlist.txt. The name is the
// file's, for errors, which never quote a password.
func ParseUsers(name, text string) (Users, error) {
	most := strings.Count(text, "\n\"") + 1
	users, lines := make(Users, most), make(map[string]int, most)
	var errs []error
	for n, line := range numberedLines(text) {
		if line == "" || line[0] == ';' || line[0] == '#' {
			continue
		}
		user, password, ok := splitUserLine(line)
		if !ok {
			errs = append(errs, lineError(name, n, errors.New(`expected "user" "password", each in straight double quotes`)))
			continue
		}
		user = user[:min(len(user), maxName)]
		secret, err := parseSecret(password)
		if first, ok := lines[user]; ok && users[user] != secret {
			err = fmt.Errorf("user %q has another password on line %d", user, first)
		}
		if err != nil {
			errs = append(errs, lineError(name, n, err))
		}
		users[user], lines[user] = secret, n
	}
	return users, errors.Join(errs...)
}
