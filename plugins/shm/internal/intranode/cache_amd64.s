#include "textflag.h"

// func claim(line unsafe.Pointer, size int)
TEXT ·claim(SB), NOSPLIT, $0-16
	MOVQ line+0(FP), AX
	MOVQ size+8(FP), CX

next:
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08 // PREFETCHW (AX)
	ADDQ $64, AX
	SUBQ $64, CX
	JG   next
	RET

// func fetch(line unsafe.Pointer, size int)
TEXT ·fetch(SB), NOSPLIT, $0-16
	MOVQ line+0(FP), AX
	MOVQ size+8(FP), CX

next:
	PREFETCHT0 (AX)
	ADDQ       $64, AX
	SUBQ       $64, CX
	JG         next
	RET

// func pause()
TEXT ·pause(SB), NOSPLIT, $0-0
	PAUSE
	RET

// func moveString(dst, src *byte, size int)
TEXT ·moveString(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ size+16(FP), CX
	REP; MOVSB
	RET
