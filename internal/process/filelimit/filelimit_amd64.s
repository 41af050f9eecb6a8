#include "textflag.h"

// func get(limit *Limit)
TEXT ·get(SB), NOSPLIT, $0-8
	MOVQ $7, DI // RLIMIT_NOFILE
	MOVQ limit+0(FP), SI
	MOVQ $97, AX // getrlimit
	SYSCALL
	RET
