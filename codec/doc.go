// Package codec frames, decodes and encodes the PostgreSQL wire protocol,
// versions 3.0 and 3.2, in both directions. It does no I/O and owns no buffers.
//
// A connection opens with untyped packets, which [NextStartupPacket] splits
// off. After that a [Framer] finds the messages in the bytes you have read.
//
// Each Decode function takes a message body, checks all of it, and returns a
// view: every slice in the result aliases the body, has no spare capacity, and
// is valid for as long as you leave those bytes alone. Decoding a well-formed
// message allocates nothing.
//
// Each Append function adds one whole message to a buffer and returns the
// extended buffer. The caller keeps to the protocol's bounds: no NUL in a
// string, at most 65,535 entries in a list, and a body under 2 GiB. Where a NUL
// would start a new list entry (start-up parameters, error fields, SASL
// mechanisms) the string is cut there; elsewhere the peer rejects the message.
package codec
