package launch

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

var passedOn = []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM}

// runChild runs a program to its end, and passes signals on to it.
func runChild(program *exec.Cmd) (syscall.WaitStatus, error) {
	signals := make(chan os.Signal, len(passedOn))
	signal.Notify(signals, passedOn...)
	runtime.LockOSThread() // the parent that the kernel watches is the thread
	program.Stdin, program.Stdout, program.Stderr = os.Stdin, os.Stdout, os.Stderr
	program.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	inherited := atStart
	inherited.ignored &^= bit(unix.SIGCHLD) // or the kernel would discard the program's status
	ours := inherited.restore()
	err := program.Start()
	mask(unix.SIG_SETMASK, ours)
	signal.Notify(signals, passedOn...) // the program may come to handle one that was ignored
	if err != nil {
		return 0, notRunError{fmt.Errorf("run %s: %w", program.Path, err)}
	}
	go func() {
		for s := range signals {
			if typed := (s == unix.SIGINT || s == unix.SIGQUIT) && inForeground(); !typed { // a terminal tells the program itself
				_ = program.Process.Signal(s) // it may have ended
			}
		}
	}()
	if err := program.Wait(); program.ProcessState == nil {
		return 0, err
	}
	return program.ProcessState.Sys().(syscall.WaitStatus), nil
}

func inForeground() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	defer terminal.Close()
	group, err := unix.IoctlGetUint32(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && int(group) == unix.Getpgrp()
}

// endAs ends this process in the way that the program ended.
func endAs(status syscall.WaitStatus) {
	if !status.Signaled() {
		os.Exit(status.ExitStatus())
	}
	_ = unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) // our core must not replace the program's
	// Go's own handler would ignore some signals, and print its stacks for others.
	var byDefault [4]uint64
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(status.Signal()), uintptr(unsafe.Pointer(&byDefault)), 0, sigsetSize, 0, 0)
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), status.Signal())
	os.Exit(128 + int(status.Signal())) // a container's first process cannot kill itself
}
