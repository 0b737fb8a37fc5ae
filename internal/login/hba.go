package login

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// Rules is a file of access rules. The first that matches a client decides.
type Rules []rule

type rule struct {
	line             int
	transport        transport
	databases, users []pattern
	networks         []netip.Prefix
	method           method
	clientCert       certCheck
}

// transport is a rule's first column.
type transport string

const (
	transportLocal  transport = "local"
	transportHost   transport = "host"
	transportTLS    transport = "hostssl"
	transportNoTLS  transport = "hostnossl"
	transportGSS    transport = "hostgssenc" // never matches
	transportNotGSS transport = "hostnogssenc"
)

var transports = []transport{transportLocal, transportHost, transportTLS, transportNoTLS, transportGSS, transportNotGSS}

// method is how a client proves who it is.
type method string

const (
	// methodAny applies when there are no rules.
	methodAny      method = ""
	methodTrust    method = "trust"
	methodReject   method = "reject"
	methodSCRAM    method = "scram-sha-256"
	methodMD5      method = "md5"
	methodPassword method = "password"
	methodCert     method = "cert"
	methodPeer     method = "peer"
)

var methods = []method{methodSCRAM, methodMD5, methodPassword, methodCert, methodPeer, methodTrust, methodReject}

// vouches reports whether the method settles who the client is with no password.
func (m method) vouches() bool { return m == methodTrust || m == methodCert || m == methodPeer }

// certCheck is what a rule asks of the client's certificate.
type certCheck uint8

const (
	certIgnored certCheck = iota
	certSigned            // verify-ca
	certNamed             // verify-full: its common name is the user
)

// pattern is one entry in the database or user column. One field is set.
type pattern struct {
	keyword string
	name    string
	regexp  *regexp.Regexp
}

// token is a word of a rule. Quotes take away a keyword's meaning.
type token struct {
	text   string
	quoted bool
}

// ParseRules reads the form of pg_hba.conf. The name is the file's, for errors.
// What it cannot honour it refuses, as a skipped rule might be a reject.
func ParseRules(name, text string) (Rules, error) {
	var (
		rules   Rules
		errs    []error
		pending strings.Builder
		first   int // where the pending rule began
	)
	for n, line := range numberedLines(text + "\n\n") {
		if pending.Len() == 0 {
			first = n
		}
		line, continued := strings.CutSuffix(line, `\`)
		if pending.WriteString(line); continued {
			pending.WriteByte(' ')
			continue
		}
		columns, err := splitColumns(pending.String())
		if pending.Reset(); err == nil && len(columns) > 0 {
			r := rule{line: first}
			err = r.parse(columns)
			rules = append(rules, r)
		}
		if err != nil {
			errs = append(errs, lineError(name, first, err))
		}
	}
	if len(rules) == 0 && len(errs) == 0 {
		return nil, fmt.Errorf("%s: expected at least one rule; with none, nobody could log in", name)
	}
	return rules, errors.Join(errs...)
}

var (
	tokenSyntax = regexp.MustCompile(`^[ \t]*((?:[^ \t,#"]|"[^"]*")+)(,?)`)
	quotedPart  = regexp.MustCompile(`"((?:[^"]|"")*)"`)
)

// splitColumns splits a line into columns, each a list of tokens joined by commas.
func splitColumns(line string) (columns [][]token, err error) {
	inList := false
	for m := tokenSyntax.FindStringSubmatch(line); m != nil; m = tokenSyntax.FindStringSubmatch(line) {
		text := quotedPart.ReplaceAllStringFunc(m[1], func(q string) string { return strings.ReplaceAll(q[1:len(q)-1], `""`, `"`) })
		if !inList {
			columns = append(columns, nil)
		}
		last := len(columns) - 1
		columns[last] = append(columns[last], token{text: text, quoted: m[1][0] == '"'})
		line, inList = line[len(m[0]):], m[2] != ""
	}
	if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
		return nil, fmt.Errorf("unclosed quote or stray comma at %q", line)
	}
	return columns, nil
}

// word returns a column that should hold one keyword or address, in lower case.
func word(column []token) string {
	texts := make([]string, len(column))
	for i, t := range column {
		texts[i] = t.text
	}
	return strings.ToLower(strings.Join(texts, ","))
}

var errTooShort = errors.New("expected a type, database, user, address (but not for local) and method")

func (r *rule) parse(columns [][]token) (err error) {
	if r.transport = transport(word(columns[0])); !slices.Contains(transports, r.transport) {
		return fmt.Errorf("expected one of the types %q, found %q", transports, r.transport)
	}
	if len(columns) < 4 {
		return errTooShort
	}
	if r.databases, err = parsePatterns(columns[1], "all", "sameuser", "replication", "samerole", "samegroup"); err != nil {
		return err
	}
	if r.users, err = parsePatterns(columns[2], "all"); err != nil {
		return err
	}
	var rest []string
	for _, column := range columns[3:] {
		rest = append(rest, word(column))
	}
	if r.transport != transportLocal {
		if r.networks, rest, err = parseNetworks(rest); err != nil {
			return err
		}
	}
	if len(rest) == 0 {
		return errTooShort
	}
	return r.parseMethod(method(rest[0]), rest[1:])
}

func (r *rule) parseMethod(m method, options []string) error {
	if r.method = m; !slices.Contains(methods, m) {
		return fmt.Errorf("expected one of the methods %q, found %q", methods, m)
	}
	for _, option := range options {
		switch option {
		case "clientcert=verify-ca":
			r.clientCert = certSigned
		case "clientcert=verify-full":
			r.clientCert = certNamed
		case "clientname=cn":
		default:
			name, _, _ := strings.Cut(option, "=")
			return fmt.Errorf("option %q: expected clientcert=verify-ca or clientcert=verify-full", name)
		}
	}
	if m == methodCert {
		r.clientCert = certNamed
	}
	switch {
	case r.clientCert != certIgnored && r.transport != transportTLS:
		return errors.New("expected hostssl, as only TLS has client certificates")
	case m == methodPeer && r.transport != transportLocal:
		return errors.New("expected local, as peer works only on Unix sockets")
	default:
		return nil
	}
}

func parsePatterns(column []token, keywords ...string) ([]pattern, error) {
	patterns := make([]pattern, len(column))
	for i, t := range column {
		lower := strings.ToLower(t.text)
		isKeyword := !t.quoted && slices.Contains(keywords, lower)
		switch {
		case strings.HasPrefix(t.text, "/"):
			var err error
			if patterns[i].regexp, err = regexp.Compile(t.text[1:]); err != nil {
				return nil, err
			}
		case isKeyword && lower != t.text:
			// PostgreSQL would take it for a name, which is seldom what was meant.
			return nil, fmt.Errorf("expected %s for the keyword, or %q in quotes for a name", lower, t.text)
		case isKeyword && (lower == "samerole" || lower == "samegroup"), !t.quoted && strings.IndexAny(t.text, "+@") == 0:
			return nil, fmt.Errorf("%s is not supported; expected names, or a regular expression after a slash", t.text)
		case isKeyword:
			patterns[i].keyword = lower
		default:
			patterns[i].name = t.text[:min(len(t.text), maxName)]
		}
	}
	return patterns, nil
}

// parseNetworks reads the address, and the mask if that is a column of its own.
func parseNetworks(columns []string) (networks []netip.Prefix, rest []string, err error) {
	address, rest := columns[0], columns[1:]
	switch address {
	case "all":
		return []netip.Prefix{netip.PrefixFrom(netip.IPv4Unspecified(), 0), netip.PrefixFrom(netip.IPv6Unspecified(), 0)}, rest, nil
	case "samehost", "samenet":
		networks, err = ownNetworks(address == "samenet")
		return networks, rest, err
	}
	if ip, err := netip.ParseAddr(address); err == nil && len(rest) > 0 {
		mask, _ := netip.ParseAddr(rest[0])
		if ones, bits := net.IPMask(mask.AsSlice()).Size(); bits == ip.BitLen() {
			return []netip.Prefix{netip.PrefixFrom(ip, ones)}, rest[1:], nil
		}
	}
	network, err := netip.ParsePrefix(address)
	if err != nil {
		return nil, nil, fmt.Errorf("expected a range such as 10.0.0.0/8, an address and its mask, all, samehost or samenet, found %q", address)
	}
	return []netip.Prefix{network}, rest, nil
}

// ownNetworks returns this machine's addresses, or the subnets they are in.
func ownNetworks(subnets bool) ([]netip.Prefix, error) {
	addrs, err := net.InterfaceAddrs()
	var networks []netip.Prefix
	for _, addr := range addrs {
		if network, err := netip.ParsePrefix(addr.String()); err == nil {
			if !subnets {
				network = netip.PrefixFrom(network.Addr(), network.Addr().BitLen())
			}
			networks = append(networks, network)
		}
	}
	return networks, err
}
