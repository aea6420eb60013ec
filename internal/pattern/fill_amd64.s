#include "go_asm.h"
#include "textflag.h"

// func fillBlocksAVX2(dst []byte, s *series, index uint32)
TEXT ·fillBlocksAVX2(SB), NOSPLIT, $0-36
	MOVQ dst_base+0(FP), DI
	MOVQ dst_len+8(FP), CX
	MOVQ s+24(FP), SI
	MOVL index+32(FP), AX
	SHRQ $6, CX
	JZ   done

	// Y0 and Y1 hold a block, Y2 and Y3 the step.
	VMOVD        AX, X4
	VPBROADCASTD X4, Y4
	VMOVDQU      series_step(SI), Y2
	VMOVDQU      series_step+32(SI), Y3
	VPMULLD      Y4, Y2, Y0
	VPMULLD      Y4, Y3, Y1
	VPADDD       series_first(SI), Y0, Y0
	VPADDD       series_first+32(SI), Y1, Y1

	PCALIGN $32

next:
	VMOVDQU Y0, (DI)
	VMOVDQU Y1, 32(DI)
	VPADDD  Y2, Y0, Y0
	VPADDD  Y3, Y1, Y1
	ADDQ    $64, DI
	DECQ    CX
	JNZ     next
	VZEROUPPER

done:
	RET
