package shm

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/plugins/backend"
)

// refusing runs f on a thread whose seccomp filter refuses a system call, as a container's may.
func refusing(call uint32, f func() error) error {
	return together(func() error {
		runtime.LockOSThread() // the thread ends with the goroutine
		filter := []unix.SockFilter{
			{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
			{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: call, Jf: 1},
			{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
			{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
		}
		program := &unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return err
		}
		_, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(program)))
		if errno != 0 {
			return errno
		}
		return f()
	})
}

const lentSize = 2<<20 + 24

func lentShare(owner int, seq uint64) []byte {
	return bytes.Repeat([]byte{byte(owner), byte(seq), 7}, lentSize)[:lentSize]
}

// lentOperations take a rank of two, and give the operation's result and what that should be.
var lentOperations = map[string]func(r *testRank, seq uint64) (got, want []byte, err error){
	"allgather": func(r *testRank, seq uint64) (got, want []byte, err error) {
		op := &backend.Op{Kind: backend.AllGather, Type: backend.Uint8, Seq: seq, Count: lentSize,
			Src: r.buffer(lentShare(r.rank(), seq), false, 0), Dst: r.buffer(make([]byte, 2*lentSize), false, 0)}
		return op.Dst.Host, append(lentShare(0, seq), lentShare(1, seq)...), r.submit(op)
	},
	"gather": func(r *testRank, seq uint64) (got, want []byte, err error) {
		op := &backend.Op{Kind: backend.Gather, Type: backend.Uint8, Seq: seq, Count: lentSize, Root: int(seq % 2),
			Src: r.buffer(lentShare(r.rank(), seq), false, 0)}
		if r.rank() == op.Root {
			op.Dst, want = r.buffer(make([]byte, 2*lentSize), false, 0), append(lentShare(0, seq), lentShare(1, seq)...)
		}
		return op.Dst.Host, want, r.submit(op)
	},
	"broadcast": func(r *testRank, seq uint64) (got, want []byte, err error) {
		op := &backend.Op{Kind: backend.Broadcast, Type: backend.Uint8, Seq: seq, Count: lentSize, Root: int(seq % 2),
			Dst: r.buffer(lentShare(r.rank(), seq), false, 0)}
		return op.Dst.Host, lentShare(op.Root, seq), r.submit(op)
	},
	"reduce-scatter in place": func(r *testRank, seq uint64) (got, want []byte, err error) {
		both := r.buffer(append(lentShare(1, seq), lentShare(2, seq)...), false, 0)
		op := &backend.Op{Kind: backend.ReduceScatter, Type: backend.Uint8, Reduction: backend.Sum, Seq: seq,
			Count: lentSize, Src: both, Dst: both.Slice(r.rank()*lentSize, lentSize)}
		want = lentShare(r.rank()+1, seq)
		for i := range want {
			want[i] *= 2
		}
		return op.Dst.Host, want, r.submit(op)
	},
	"exchange": func(r *testRank, seq uint64) (got, want []byte, err error) {
		into, peer := r.buffer(make([]byte, lentSize), false, 0), 1-r.rank()
		return into.Host, lentShare(peer, seq), r.submit(&backend.Op{Kind: backend.Batch, Transfers: []backend.Transfer{
			{Send: true, Peer: peer, Seq: seq, Buffer: r.buffer(lentShare(r.rank(), seq), false, 0)},
			{Peer: peer, Seq: seq, Buffer: into},
		}})
	},
}

func TestLargeSlicesArriveWhetherOrNotTheKernelCopies(t *testing.T) {
	for name, operation := range lentOperations {
		for refused, call := range map[string]uint32{
			"reads": unix.SYS_PROCESS_VM_READV, "writes": unix.SYS_PROCESS_VM_WRITEV,
		} {
			for _, from := range []uint64{0, 2} {
				t.Run(fmt.Sprintf("%s, with %s refused from call %d", name, refused, from), func(t *testing.T) {
					runWorld(t, []int{0, 0}, func(r *testRank) error {
						run := func(first, end uint64) error {
							for seq := first; seq < end; seq++ {
								if got, want, err := operation(r, seq); err != nil || !bytes.Equal(got, want) {
									return errors.Join(err, fmt.Errorf("call %d has a wrong result", seq))
								}
							}
							return nil
						}
						if r.rank() == 0 {
							return run(0, 5)
						}
						return errors.Join(run(0, from), refusing(call, func() error { return run(from, 5) }))
					})
				})
			}
		}
	}
}

func TestNobodyWritesToABufferThatHasBeenGivenUp(t *testing.T) {
	gaveUp, rootIsDone := make(chan struct{}), make(chan struct{})
	runWorld(t, []int{0, 0}, func(r *testRank) error {
		cancel := make(chan struct{})
		op := &backend.Op{Kind: backend.Broadcast, Type: backend.Uint8, Count: lentSize, Comm: r.comm, Cancel: cancel,
			Dst: r.buffer(lentShare(r.rank(), 0), false, 0)}
		if r.rank() == 0 {
			<-gaveUp
		}
		time.AfterFunc(10*time.Millisecond, func() { close(cancel) })
		err := r.session.Submit(op) // with no abort, so the root goes ahead
		if r.rank() == 0 {
			close(rootIsDone)
		} else {
			close(gaveUp)
			<-rootIsDone
		}
		if err == nil || !bytes.Equal(op.Dst.Host, lentShare(r.rank(), 0)) {
			return fmt.Errorf("the broadcast has succeeded, or changed the buffer: %w", err)
		}
		return nil
	})
}
