package login

import (
	"fmt"

	"github.com/pgshunt/pgshunt/codec"
	"github.com/pgshunt/pgshunt/internal/scram"
)

// relay carries a server's password exchange to a client.
type relay struct {
	client *Client
	method method
	// err is a failure on the client's side, which is not the server's fault.
	err error
}

// pass is an upstream.Relay.
func (r *relay) pass(request codec.Authentication) (answer codec.Message, err error) {
	defer func() { r.err = err }()
	c := r.client
	switch t := request.Type; {
	case r.method == methodSCRAM && t == codec.AuthMD5Password,
		(r.method == methodSCRAM || r.method == methodMD5) && t == codec.AuthCleartextPassword:
		return nil, denied(fmt.Sprintf("the access rule asks for %s, and the server for something weaker", r.method),
			"Make the server's pg_hba.conf and auth.hba_file agree.")
	case t == codec.AuthSASL:
		return r.passOffer(request.Mechanisms)
	case t == codec.AuthSASLFinal:
		return nil, c.send(codec.AppendAuthentication(nil, t, request.Data))
	default:
		return c.ask(codec.AppendAuthentication(nil, t, request.Data))
	}
}

// passOffer leaves channel binding out of the offer: the client would bind to
// the proxy's certificate, and the server expect its own.
func (r *relay) passOffer(offer codec.Strings) (codec.Message, error) {
	if !offer.Contains(scram.Mechanism) {
		return nil, denied("the server asks for a SASL mechanism other than "+scram.Mechanism, "")
	}
	mechanism, first, err := r.client.askSASL([]string{scram.Mechanism})
	if err != nil {
		return nil, err
	}
	if scram.WouldBind(first) && offer.Contains(scram.MechanismPlus) {
		return nil, denied("a SCRAM login that supports channel binding cannot be relayed with TLS on both sides",
			"Connect with channel_binding=disable, or let pgshunt check passwords itself. "+howToCheck)
	}
	return codec.AppendSASLInitialResponse(nil, mechanism, []byte(first)), nil
}
