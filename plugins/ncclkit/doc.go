// Package ncclkit makes a backend of a library that copies NCCL's interface. It needs cgo.
//
// A vendor supplies two things. A [Table] says how the library differs from NCCL: its
// names, its numbers for types and reductions, and the calls that it lacks or shapes
// otherwise. A [Runtime] is one device of the vendor's runtime, which [Bind] can reach
// without any C code. The kit supplies the session: communicators, every operation,
// copies in stream order, background errors, abort and close.
//
// gorun plugin new --kit NAME writes a module to start from. The nccl backend is built on the kit too.
package ncclkit
