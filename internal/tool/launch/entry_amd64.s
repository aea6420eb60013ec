#include "go_asm.h"
#include "textflag.h"

#define SYS_rt_sigaction 13
#define SYS_rt_sigprocmask 14
#define SIG_IGN 1

// The process starts here, fills in atStart, and goes on to Go's own entry point with the stack as the kernel made it.
TEXT roced_entry(SB), NOSPLIT|NOFRAME, $0
	MOVQ $const_sigsetSize, R10
	MOVQ $0, SI                 // change nothing
	LEAQ action<>(SB), DX
	MOVQ $const_lastSignal, DI
	MOVQ $0, BX

next:
	MOVQ $SYS_rt_sigaction, AX
	MOVQ $0, (DX)
	SYSCALL
	SHLQ $1, BX
	CMPQ (DX), $SIG_IGN
	JNE  heeded
	ORQ  $1, BX

heeded:
	DECQ DI
	JNZ  next
	MOVQ BX, ·atStart+signalState_ignored(SB)

	MOVQ $SYS_rt_sigprocmask, AX
	LEAQ ·atStart+signalState_blocked(SB), DX
	SYSCALL
	MOVB $1, ·atStart+signalState_complete(SB)
	JMP  _rt0_amd64_linux(SB)

// The kernel's struct sigaction, which begins with the handler.
GLOBL action<>(SB), NOPTR, $32
