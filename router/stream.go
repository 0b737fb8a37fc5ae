package router

const (
	// MaxStreamText is how much of a token's text a [Stream] keeps. It holds
	// the longest identifier, even one written wholly in Unicode escapes.
	MaxStreamText = 1024
	// streamWindow is how much of a chunk is lexed at a time.
	streamWindow = 4096
)

// A Stream lexes text that arrives in chunks, in constant memory. It finds the
// tokens a [Lexer] would, wherever the chunks are split, but reports each a
// little later and cuts its Text to [MaxStreamText] bytes.
type Stream struct {
	lexer Lexer
	head  []byte // the open token's text from earlier windows
	tag   []byte
}

// NewStream returns a stream at the start of a text.
func NewStream(d Dialect) *Stream {
	return &Stream{lexer: Lexer{dialect: d, more: true}}
}

// Write takes the next chunk, and calls emit with each token that is now
// certain. A token's Text is valid only during that call.
func (s *Stream) Write(chunk []byte, emit func(Token)) {
	for l := &s.lexer; len(chunk) > 0; {
		n := min(len(chunk), streamWindow)
		l.src, chunk = append(l.src, chunk[:n]...), chunk[n:]
		l.limit = max(len(l.src)-lookahead, 0)
		s.drain(emit)
		s.slide()
	}
}

// Finish ends the text, and calls emit with the remaining tokens.
func (s *Stream) Finish(emit func(Token)) {
	s.lexer.more, s.lexer.limit = false, len(s.lexer.src)
	s.drain(emit)
}

func (s *Stream) drain(emit func(Token)) {
	for token, ok := s.lexer.Next(); ok; token, ok = s.lexer.Next() {
		if token.Start < s.lexer.base {
			s.keep(token.Text)
			token.Text = s.head
		}
		n := min(token.End-token.Start, MaxStreamText)
		token.Text = token.Text[:n:n]
		emit(token)
	}
}

// slide drops the part of the window that has been read.
func (s *Stream) slide() {
	l := &s.lexer
	if l.mode != between {
		if l.start >= l.base {
			s.head = s.head[:0]
		}
		s.keep(l.src[max(l.start-l.base, 0):l.pos])
	}
	if l.mode == inDollarString {
		s.tag = append(s.tag[:0], l.tag...)
		l.tag = s.tag
	}
	l.src = append(l.src[:0], l.src[l.pos:]...)
	l.base, l.pos = l.base+l.pos, 0
}

func (s *Stream) keep(text []byte) {
	s.head = append(s.head, text[:min(len(text), MaxStreamText-len(s.head))]...)
}
