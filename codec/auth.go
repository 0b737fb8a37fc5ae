package codec

import "github.com/pgshunt/pgshunt/codec/internal/wire"

// AuthType says which of the Authentication messages this is.
type AuthType uint32

// The Authentication messages.
const (
	AuthOK                AuthType = 0
	AuthKerberosV5        AuthType = 2
	AuthCleartextPassword AuthType = 3
	AuthMD5Password       AuthType = 5
	AuthGSS               AuthType = 7
	AuthGSSContinue       AuthType = 8
	AuthSSPI              AuthType = 9
	AuthSASL              AuthType = 10
	AuthSASLContinue      AuthType = 11
	AuthSASLFinal         AuthType = 12
)

const md5SaltSize = 4

// Authentication is a step of the server's side of login.
type Authentication struct {
	Type AuthType
	// Data is whatever follows the type: the MD5 salt, or GSS or SASL data.
	Data []byte
	// Mechanisms is the offer in an AuthSASL, best first.
	Mechanisms Strings
}

// DecodeAuthentication decodes any Authentication message, of a known type or not.
func DecodeAuthentication(body []byte) (Authentication, error) {
	r := wire.NewReader(body)
	m := Authentication{Type: AuthType(r.Uint32()), Data: r.Unread()}
	switch m.Type {
	case AuthOK, AuthKerberosV5, AuthCleartextPassword, AuthGSS, AuthSSPI:
	case AuthMD5Password:
		r.Bytes(md5SaltSize)
	case AuthSASL:
		for start := r.Offset(); r.More(); {
			r.CString()
			m.Mechanisms = Strings{r.Since(start)}
		}
	default:
		r.Rest()
	}
	return m, check(&r, "Authentication")
}

// AppendAuthentication appends an Authentication message of any type.
func AppendAuthentication(dst []byte, t AuthType, data []byte) []byte {
	dst, at := begin(dst, TypeAuthentication)
	return finish(append(wire.AppendUint32(dst, uint32(t)), data...), at)
}

// AppendAuthenticationOK appends an AuthenticationOk.
func AppendAuthenticationOK(dst []byte) []byte { return AppendAuthentication(dst, AuthOK, nil) }

// AppendAuthenticationSASL appends an AuthenticationSASL.
func AppendAuthenticationSASL(dst []byte, mechanisms ...string) []byte {
	dst, at := begin(dst, TypeAuthentication)
	dst = wire.AppendUint32(dst, uint32(AuthSASL))
	for _, mechanism := range mechanisms {
		dst = appendListString(dst, mechanism)
	}
	return finish(append(dst, 0), at)
}

// DecodePasswordMessage returns the password, in the clear or MD5-hashed.
func DecodePasswordMessage(body []byte) ([]byte, error) {
	return decodeStringMessage(body, "PasswordMessage")
}

// AppendPasswordMessage appends a PasswordMessage.
func AppendPasswordMessage[T Text](dst []byte, password T) []byte {
	return appendStringMessage(dst, TypePassword, password)
}

// SASLInitialResponse picks a mechanism. Data is nil if the client sent none.
type SASLInitialResponse struct{ Mechanism, Data []byte }

// DecodeSASLInitialResponse decodes a SASLInitialResponse.
func DecodeSASLInitialResponse(body []byte) (SASLInitialResponse, error) {
	r := wire.NewReader(body)
	m := SASLInitialResponse{Mechanism: r.CString(), Data: readValue(&r)}
	return m, check(&r, "SASLInitialResponse")
}

// AppendSASLInitialResponse appends a SASLInitialResponse.
func AppendSASLInitialResponse(dst []byte, mechanism string, data []byte) []byte {
	dst, at := begin(dst, TypePassword)
	return finish(appendValue(wire.AppendCString(dst, mechanism), data), at)
}

// AppendSASLResponse appends a SASLResponse. Its body is the data itself.
func AppendSASLResponse(dst, data []byte) []byte { return AppendMessage(dst, TypePassword, data) }

// AppendGSSResponse appends a GSSResponse. Its body is the data itself.
func AppendGSSResponse(dst, data []byte) []byte { return AppendMessage(dst, TypePassword, data) }
