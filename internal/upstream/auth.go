package upstream

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/pgerr"
	"github.com/pgshunt/pgshunt/internal/scram"
)

// Relay passes one of the server's authentication requests to a client, and
// returns the client's whole answer, or nil if the request calls for none.
type Relay func(request codec.Authentication) (codec.Message, error)

// methods names the requests that open an exchange, as require_auth does.
var methods = map[codec.AuthType]string{
	codec.AuthCleartextPassword: "password",
	codec.AuthMD5Password:       "md5",
	codec.AuthSASL:              "scram-sha-256",
}

// exchange is the state of a login's password exchange.
type exchange struct {
	// due is the request that must come next. Its zero value is AuthOK.
	due   codec.AuthType
	scram scram.Client
	bound bool
}

// authenticate handles one Authentication message.
func (a *attempt) authenticate(m codec.Message) error {
	request, err := codec.DecodeAuthentication(m.Body())
	if err != nil {
		return err
	}
	switch {
	case a.stage == stageStarted:
		if err := a.permit(request.Type); err != nil {
			return err
		}
	case request.Type != a.auth.due:
		// Above all an early AuthenticationOk, by which a server would skip
		// proving that it knows the password.
		return fmt.Errorf("expected authentication request %d, received %d", a.auth.due, request.Type)
	}
	a.stage, a.auth.due = stageChallenged, codec.AuthOK
	switch request.Type {
	case codec.AuthOK:
		a.stage = stageAccepted
		return nil
	case codec.AuthSASL:
		a.auth.due = codec.AuthSASLContinue
	case codec.AuthSASLContinue:
		a.auth.due = codec.AuthSASLFinal
	default:
	}

	var answer []byte
	if a.req.Relay != nil {
		answer, err = a.req.Relay(request)
		a.link.restartTimeout() // the client's time is not the server's
	} else {
		answer, err = a.answer(request)
	}
	if err != nil || answer == nil {
		return err
	}
	if a.server.settings["channel_binding"] == "require" && !a.auth.bound {
		return errUnbound
	}
	_, err = a.link.conn.Write(answer)
	return err
}

var errUnbound = errors.New("channel_binding=require, but this login cannot use it: that takes TLS, SCRAM and a login that is not relayed")

// permit judges the server's first request.
func (a *attempt) permit(t codec.AuthType) error {
	method, supported := methods[t]
	if t == codec.AuthOK {
		method = "none"
	} else if !supported {
		return pgerr.New(pgerr.FeatureNotSupported, fmt.Sprintf("the server asks for authentication method %d, which pgshunt does not support", t),
			"Use scram-sha-256, md5, password or a method built on it, such as ldap.")
	}
	if policy := a.server.settings["require_auth"]; policy != "" {
		forbids := strings.HasPrefix(policy, "!")
		listed := slices.ContainsFunc(strings.Split(policy, ","), func(m string) bool { return strings.Trim(m, "! ") == method })
		if listed == forbids {
			return fmt.Errorf("its authentication method, %s, does not meet require_auth", method)
		}
	}
	if t != codec.AuthSASL && a.server.settings["channel_binding"] == "require" {
		return errUnbound
	}
	trust := a.req.Credential.Trust
	if t == codec.AuthOK && trust != TrustAny && (trust != TrustLoopback || !a.link.loopback || a.link.certified) {
		return untrusted(a.req.User)
	}
	return nil
}

// answer returns the Credential's answer to a request, or nil if none is due.
func (a *attempt) answer(request codec.Authentication) ([]byte, error) {
	user, cred := a.req.User, a.req.Credential
	switch t := request.Type; {
	case t == codec.AuthCleartextPassword && cred.Password != "":
		return codec.AppendPasswordMessage(nil, cred.Password), nil
	case t == codec.AuthMD5Password && cred.Password != "":
		return codec.AppendPasswordMessage(nil, AnswerMD5(HashMD5(cred.Password, user), request.Data)), nil
	case t == codec.AuthMD5Password && cred.MD5 != "":
		return codec.AppendPasswordMessage(nil, AnswerMD5(cred.MD5, request.Data)), nil
	case t == codec.AuthSASL && (cred.Password != "" || cred.SCRAM != scram.Keys{}):
		a.auth.scram = scram.Client{
			Keys:    func(s scram.Salting) (scram.Keys, error) { return cred.scramKeys(user, s) },
			Binding: a.link.binding(),
			Nonce:   rand.Text(),
		}
		var offered []string
		for mechanism := range request.Mechanisms.All() {
			offered = append(offered, string(mechanism))
		}
		mechanism, first, err := a.auth.scram.First(offered)
		a.auth.bound = mechanism == scram.MechanismPlus
		return codec.AppendSASLInitialResponse(nil, mechanism, []byte(first)), err
	case t == codec.AuthSASLContinue:
		final, err := a.auth.scram.Final(string(request.Data))
		return codec.AppendSASLResponse(nil, []byte(final)), err
	case t == codec.AuthSASLFinal:
		return nil, a.auth.scram.Verify(string(request.Data))
	default:
		return nil, noPassword(user, methods[t])
	}
}
