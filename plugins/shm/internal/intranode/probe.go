package intranode

// Offered reports whether the rank at index peer has made its offer with that number, which no receive awaits.
func (g *Group) Offered(peer int, seq uint64) bool {
	g.pull(&transfer{peer: peer, seq: ^uint64(0)}, nil, 0) // no note is this transfer's, so all are set aside
	p := &g.ports[peer]
	p.mu.Lock()
	defer p.mu.Unlock()
	_, found := p.offers[seq]
	return found
}
