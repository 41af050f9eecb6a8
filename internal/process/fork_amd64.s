#include "go_asm.h"
#include "textflag.h"

// The child shares the stack, so it keeps to registers.
//
// func vfork(args *cloneArgs, calls *childCall, failure *syscall.Errno) int
TEXT ·vfork(SB), NOSPLIT|NOFRAME, $0-32
	MOVQ  args+0(FP), DI
	MOVQ  $cloneArgs__size, SI
	MOVQ  calls+8(FP), BX
	MOVQ  failure+16(FP), R12
	MOVQ  $435, AX             // clone3
	SYSCALL
	TESTQ AX, AX
	JZ    child
	MOVQ  AX, ret+24(FP)
	RET

child:
	MOVQ  childCall_number(BX), AX
	MOVQ  childCall_args+0(BX), DI
	MOVQ  childCall_args+8(BX), SI
	MOVQ  childCall_args+16(BX), DX
	MOVQ  childCall_want(BX), R13
	ADDQ  $childCall__size, BX
	SYSCALL
	CMPQ  AX, $-4095
	JCC   failed
	TESTQ R13, R13
	JZ    child
	CMPQ  AX, R13
	JEQ   child
	MOVQ  $-3, AX                   // ESRCH

failed:
	NEGQ AX
	MOVQ AX, (R12)
	MOVQ $127, DI
	MOVQ $231, AX  // exit_group
	SYSCALL
	INT  $3
