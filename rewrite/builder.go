package rewrite

import "strings"

// Guesses at sizes in bytes, so that a builder seldom grows twice.
const (
	typicalColumn    = 36
	typicalAvroField = 104
)

// A textBuilder writes a text that holds at most one list.
type textBuilder struct {
	strings.Builder
	hasItem bool
}

func (b *textBuilder) write(parts ...string) {
	for _, part := range parts {
		b.WriteString(part)
	}
}

// item starts the list's next item.
func (b *textBuilder) item(parts ...string) {
	if b.hasItem {
		b.WriteString(", ")
	}
	b.hasItem = true
	b.write(parts...)
}

// key adds the item for a primary key, if there is one.
func (b *textBuilder) key(columns identList) {
	if len(columns) > 0 {
		b.item("PRIMARY KEY (", columns.String(), ")")
	}
}
