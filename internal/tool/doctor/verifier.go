package doctor

import (
	"errors"
	"runtime"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"
)

var capabilityHeader = unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}

// capabilities returns the calling thread's, 32 to a set.
func capabilities() (sets [2]unix.CapUserData, err error) {
	header := capabilityHeader
	err = unix.Capget(&header, &sets[0])
	return sets, err
}

// unitLoadsXDP loads a program that checks a frame's bounds, as the daemon's does, and attaches it to nothing. An
// old verifier wants CAP_PERFMON for that, and distributions have backported the change.
func unitLoadsXDP() (bool, error) {
	err := withoutCapabilities(func() error {
		const data, dataEnd, pass = 0, 4, 2
		program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.XDP, License: "MIT", Instructions: asm.Instructions{
			asm.LoadMem(asm.R2, asm.R1, data, asm.Word),
			asm.LoadMem(asm.R3, asm.R1, dataEnd, asm.Word),
			asm.Add.Imm(asm.R2, 1),
			asm.JGT.Reg(asm.R2, asm.R3, "pass"),
			asm.LoadMem(asm.R0, asm.R2, -1, asm.Byte),
			asm.Mov.Imm(asm.R0, pass).WithSymbol("pass"),
			asm.Return(),
		}})
		if err != nil {
			return err
		}
		return program.Close()
	}, unix.CAP_PERFMON, unix.CAP_SYS_ADMIN)
	var refusal *ebpf.VerifierError
	switch {
	case errors.Is(err, unix.EACCES) && errors.As(err, &refusal) && len(refusal.Log) > 0: // a security module leaves no log
		return false, nil
	case errors.Is(err, unix.EPERM):
		return false, unix.EPERM // the library's own text blames the memory limit
	}
	return err == nil, err
}

// withoutCapabilities runs do on a thread that lacks them. The thread stays locked, and so is never used again.
func withoutCapabilities(do func() error, dropped ...int) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		sets, err := capabilities()
		for _, capability := range dropped {
			sets[capability/32].Effective &^= 1 << (capability % 32)
		}
		if header := capabilityHeader; err == nil {
			err = unix.Capset(&header, &sets[0])
		}
		if err == nil {
			err = do()
		}
		result <- err
	}()
	return <-result
}
