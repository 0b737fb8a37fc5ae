package replication

import "sync"

// progress decides which position may be confirmed to the server.
type progress struct {
	// strict stops confirmed from following read by itself.
	strict bool

	mu sync.Mutex
	// read is where a new connection resumes: all before it has been dealt with.
	read LSN
	// delivered is the end of the last transaction given to the handler.
	delivered LSN
	// confirmed follows read while it is not behind delivered, so that writes to
	// unpublished tables do not pile up WAL.
	confirmed LSN
}

func (p *progress) deliver(end LSN) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delivered = end
}

func (p *progress) advance(read LSN) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.read = max(p.read, read)
	p.follow()
}

func (p *progress) confirm(lsn LSN) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.confirmed = max(p.confirmed, min(lsn, max(p.read, p.delivered)))
	p.follow()
}

func (p *progress) follow() {
	if !p.strict && p.confirmed >= p.delivered {
		p.confirmed = max(p.confirmed, p.read)
	}
}

func (p *progress) positions() (read, confirmed LSN) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.read, p.confirmed
}
