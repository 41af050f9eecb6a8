#include "textflag.h"

// func claim(line *byte)
TEXT ·claim(SB), NOSPLIT, $0-8
	MOVQ line+0(FP), AX
	BYTE $0x0f; BYTE $0x0d; BYTE $0x08 // PREFETCHW (AX)
	RET

// func moveString(dst, src *byte, size int)
TEXT ·moveString(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ size+16(FP), CX
	REP; MOVSB
	RET
