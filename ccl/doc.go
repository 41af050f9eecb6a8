// Package ccl gives the ranks of a gorun job collective operations, on host
// memory and on devices, whatever backend the job was started with.
//
//	world, err := ccl.Init(ctx)
//	...
//	defer world.Close()
//	x := ccl.Slice([]float32{1, 2, 3})
//	err = world.AllReduce(ctx, x, x, ccl.Sum)
//
// The methods of [Comm] block; those of [Stream] return a [Work] at once.
// Members issue a communicator's collectives in one order, across streams, and
// with the same type, count, reduction and root. A buffer's location picks the
// backend, so all ranks pass host memory or all pass device memory.
//
// A call with bad arguments returns [ErrInvalid] and changes nothing. Any other
// failure, and cancelling a blocking call, aborts the communicator on every
// member: its calls then return [ErrAborted], and [Culprit] names the rank.
package ccl

// Each call becomes a task, which goes through three stages:
//
//  1. check.go validates the arguments and picks the backend by where the buffers are.
//  2. lower.go turns the operation into steps that the backend supports, with the help of fallback.go.
//  3. A blocking call on the host runs its steps at once (blocking.go). Any other
//     gets a place in a stream (order.go, policy.go), where execute.go runs it.
//
// shortcut.go is the one exception. It spares small blocking calls on the host the task.
