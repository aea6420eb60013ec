#include "go_asm.h"
#include "textflag.h"

#define SYS_rt_sigaction 134
#define SYS_rt_sigprocmask 135
#define SIG_IGN 1

// The process starts here, fills in atStart, and goes on to Go's own entry point with the stack as the kernel made it.
TEXT roced_entry(SB), NOSPLIT|NOFRAME, $0
	MOVD $const_sigsetSize, R3
	MOVD $0, R1                 // change nothing
	MOVD $action<>(SB), R2
	MOVD $SYS_rt_sigaction, R8
	MOVD $const_lastSignal, R4
	MOVD $0, R5

next:
	MOVD R4, R0
	MOVD ZR, (R2)
	SVC
	LSL  $1, R5
	MOVD (R2), R6
	CMP  $SIG_IGN, R6
	CINC EQ, R5, R5
	SUB  $1, R4
	CBNZ R4, next
	MOVD R5, ·atStart+signalState_ignored(SB)

	MOVD $0, R0
	MOVD $·atStart+signalState_blocked(SB), R2
	MOVD $SYS_rt_sigprocmask, R8
	SVC
	MOVD $1, R0
	MOVB R0, ·atStart+signalState_complete(SB)
	JMP  _rt0_arm64_linux(SB)

// The kernel's struct sigaction, which begins with the handler.
GLOBL action<>(SB), NOPTR, $32
