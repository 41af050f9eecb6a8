package torchstore

import (
	"encoding/binary"
	"net"
)

// The answers of one byte.
const (
	checkReady, checkNotReady = 0, 1
	waitOver, waitCancelled   = 0, 1
)

// serve answers a client until it leaves, or says something that torch would not.
func (t *table) serve(conn net.Conn) {
	requests := newDecoder(conn)
	for {
		r, err := requests.next()
		if err != nil {
			return
		}
		reply, waiting, err := t.apply(r)
		if err != nil {
			return
		}
		if waiting != nil {
			t.finishWait(waiting, requests)
		} else if len(reply) > 0 {
			_, _ = conn.Write(reply) // if it fails, so does the next read
		}
	}
}

// finishWait answers a wait, unless the client first gives up or leaves.
func (t *table) finishWait(w *waiter, requests *decoder) {
	spoke := make(chan struct{})
	go func() {
		_, _ = requests.in.Peek(1) // the next read repeats an error
		close(spoke)
	}()
	select {
	case <-w.ready:
		_, _ = requests.conn.Write([]byte{waitOver})
		<-spoke
	case <-spoke:
		t.mu.Lock()
		defer t.mu.Unlock()
		t.cancel(w)
	}
}

// apply carries out a request. It returns the reply, which may be empty, or else what the client waits for.
func (t *table) apply(r request) (reply []byte, waiting *waiter, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch r.query {
	case queryValidate:
	case queryPing:
		reply = binary.NativeEndian.AppendUint32(nil, uint32(r.number))
	case querySet, queryMultiSet:
		for i, key := range r.keys {
			t.set(key, r.values[i])
		}
	case queryGet, queryMultiGet: // the client has waited for the keys
		for _, key := range r.keys {
			reply = appendText(reply, t.values[key])
		}
	case queryCompareSet:
		reply = appendText(nil, t.compareAndSet(r.keys[0], r.values[0], r.values[1]))
	case queryAppend:
		t.set(r.keys[0], t.values[r.keys[0]]+r.values[0])
	case queryAdd:
		sum, err := t.add(r.keys[0], r.number)
		t.wakeAll(r.keys[0])
		return appendNumber(nil, sum), nil, err
	case queryDelete:
		reply = appendNumber(nil, t.remove(r.keys[0]))
	case queryCountKeys:
		reply = appendNumber(nil, int64(len(t.values)))
	case queryListKeys:
		reply = appendNumber(nil, int64(len(t.values)))
		for key := range t.values {
			reply = appendText(reply, key)
		}
	case queryCheck:
		reply = []byte{checkReady}
		if len(t.absent(r.keys)) > 0 {
			reply = []byte{checkNotReady}
		}
	case queryWait:
		if absent := t.absent(r.keys); len(absent) > 0 {
			return nil, t.await(absent...), nil
		}
		reply = []byte{waitOver}
	case queryCancelWait: // its arrival has ended the wait
		reply = []byte{waitCancelled}
	case queryBarrier:
		arrived, err := t.add(r.keys[0], 1)
		if err == nil && arrived < r.number {
			return nil, t.await(r.keys[0]), nil
		}
		t.wakeAll(r.keys[0])
		return []byte{waitOver}, nil, err
	case queryPush:
		t.push(r.keys[0], r.values[0])
	case queryPop:
		length, value := t.pop(r.keys[0])
		reply = appendNumber(nil, length)
		if length > 0 {
			reply = appendText(reply, value)
		}
	case queryQueueLength:
		reply = appendNumber(nil, int64(len(t.queues[r.keys[0]])))
	}
	return reply, nil, nil
}

func appendNumber(b []byte, n int64) []byte { return binary.NativeEndian.AppendUint64(b, uint64(n)) }

func appendText(b []byte, text string) []byte {
	return append(appendNumber(b, int64(len(text))), text...)
}
