#include "textflag.h"

// R0 is the state, R1 the source, R2 the bytes left and R3 the destination. After the 32-byte loop, each
// remaining bit of R2 stands for one step of its size.

// func updateCRC32(s State, p []byte) State
TEXT ·updateCRC32(SB), NOSPLIT, $0-36
	MOVWU s+0(FP), R0
	MOVD  p_base+8(FP), R1
	MOVD  p_len+16(FP), R2
	SUBS  $32, R2
	BLO   sixteen

loop:
	LDP    16(R1), (R6, R7)
	LDP.P  32(R1), (R4, R5)
	CRC32X R4, R0
	CRC32X R5, R0
	CRC32X R6, R0
	CRC32X R7, R0
	SUBS   $32, R2
	BHS    loop

sixteen:
	TBZ    $4, R2, eight
	LDP.P  16(R1), (R4, R5)
	CRC32X R4, R0
	CRC32X R5, R0

eight:
	TBZ    $3, R2, four
	MOVD.P 8(R1), R4
	CRC32X R4, R0

four:
	TBZ     $2, R2, two
	MOVWU.P 4(R1), R4
	CRC32W  R4, R0

two:
	TBZ     $1, R2, one
	MOVHU.P 2(R1), R4
	CRC32H  R4, R0

one:
	TBZ    $0, R2, done
	MOVBU  (R1), R4
	CRC32B R4, R0

done:
	MOVW R0, ret+32(FP)
	RET

// func copyCRC32(s State, dst, src []byte) State
TEXT ·copyCRC32(SB), NOSPLIT, $0-60
	MOVWU s+0(FP), R0
	MOVD  dst_base+8(FP), R3
	MOVD  src_base+32(FP), R1
	MOVD  src_len+40(FP), R2
	SUBS  $32, R2
	BLO   sixteen

loop:
	LDP    16(R1), (R6, R7)
	LDP.P  32(R1), (R4, R5)
	STP.P  (R4, R5), 16(R3)
	STP.P  (R6, R7), 16(R3)
	CRC32X R4, R0
	CRC32X R5, R0
	CRC32X R6, R0
	CRC32X R7, R0
	SUBS   $32, R2
	BHS    loop

sixteen:
	TBZ    $4, R2, eight
	LDP.P  16(R1), (R4, R5)
	STP.P  (R4, R5), 16(R3)
	CRC32X R4, R0
	CRC32X R5, R0

eight:
	TBZ    $3, R2, four
	MOVD.P 8(R1), R4
	MOVD.P R4, 8(R3)
	CRC32X R4, R0

four:
	TBZ     $2, R2, two
	MOVWU.P 4(R1), R4
	MOVW.P  R4, 4(R3)
	CRC32W  R4, R0

two:
	TBZ     $1, R2, one
	MOVHU.P 2(R1), R4
	MOVH.P  R4, 2(R3)
	CRC32H  R4, R0

one:
	TBZ    $0, R2, done
	MOVBU  (R1), R4
	MOVB   R4, (R3)
	CRC32B R4, R0

done:
	MOVW R0, ret+56(FP)
	RET
