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
