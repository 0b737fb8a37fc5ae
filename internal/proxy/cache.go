package proxy

const (
	// A cache holds several times the statements of a large application, and
	// stays small under endless distinct ones.
	maxCacheEntries = 16 << 10
	maxCacheBytes   = 16 << 20
	maxCachedSize   = 256 << 10
)

// cache maps hashes to values that the caller confirms. When full it evicts at
// random, which needs no bookkeeping on a hit. The zero value is empty.
type cache[V any] struct {
	entries map[uint64]cacheEntry[V]
	bytes   int
}

type cacheEntry[V any] struct {
	value V
	size  int
}

func (c *cache[V]) get(hash uint64) V { return c.entries[hash].value }

func (c *cache[V]) put(hash uint64, value V, size int) {
	if size > maxCachedSize {
		return
	}
	if c.entries == nil {
		c.entries = make(map[uint64]cacheEntry[V])
	}
	c.bytes += size - c.entries[hash].size
	delete(c.entries, hash)
	for victim, entry := range c.entries {
		if len(c.entries) < maxCacheEntries && c.bytes <= maxCacheBytes {
			break
		}
		c.bytes -= entry.size
		delete(c.entries, victim)
	}
	c.entries[hash] = cacheEntry[V]{value, size}
}

// deleteFunc removes the values that unwanted reports true for.
func (c *cache[V]) deleteFunc(unwanted func(V) bool) {
	for hash, entry := range c.entries {
		if unwanted(entry.value) {
			c.bytes -= entry.size
			delete(c.entries, hash)
		}
	}
}
