// Package launch prepares a program to run on roced: its libraries, the files under /sys and /dev that
// it may look for, and a private daemon if it is to use no other.
package launch

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// preloaded are the libraries. A search path alone would lose to a program's DT_RPATH.
var preloaded = []string{"libroced-paths.so", "libibverbs.so.1", "librdmacm.so.1", "libibverbs.so", "librdmacm.so"}

// Libraries returns the directory of the drop-in libraries, which is lib/roced beside the executable's own.
func Libraries() (string, error) {
	executable, err := os.Executable()
	if err != nil {
		return "", err
	}
	directory := filepath.Join(filepath.Dir(executable), "..", "lib", "roced")
	for _, name := range preloaded {
		if _, err := os.Stat(filepath.Join(directory, name)); err != nil {
			return "", fmt.Errorf("the drop-in libraries are not installed (%w): install roced's package, "+
				"or run make build in its source, which needs gcc, libibverbs-dev and librdmacm-dev", err)
		}
	}
	if strings.ContainsAny(directory, ":;") {
		return "", fmt.Errorf("the dynamic linker cannot search %q: move roced to a path without a colon or semicolon", directory)
	}
	return directory, nil
}

// SetEnvironment makes this process's programs load the libraries and use the daemon at a socket.
func SetEnvironment(libraries, socket, tree string) error {
	preload := os.Getenv("LD_PRELOAD")
	for _, name := range preloaded {
		if !strings.Contains(libraries, " ") { // which would split the list
			name = filepath.Join(libraries, name)
		}
		preload += ":" + name
	}
	settings := map[string]string{
		"ROCED_SOCKET":    socket,
		"ROCED_TREE":      tree,
		"LD_LIBRARY_PATH": strings.TrimSuffix(libraries+":"+os.Getenv("LD_LIBRARY_PATH"), ":"),
		"LD_PRELOAD":      strings.TrimPrefix(preload, ":"),
		// Or a sanitized program refuses any preloaded library.
		"ASAN_OPTIONS": strings.TrimSuffix("verify_asan_link_order=0:"+os.Getenv("ASAN_OPTIONS"), ":"),
	}
	for name, value := range settings {
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	return nil
}

// userDirectory returns this user's directory for trees and daemons. Others may pass through it, for a
// program that changes its user.
func userDirectory() (string, error) { return userDirectoryIn(os.TempDir()) }

func userDirectoryIn(temporary string) (string, error) {
	path, err := filepath.Abs(filepath.Join(temporary, fmt.Sprint("roced-", os.Geteuid())))
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(path, 0o711); err != nil {
		return "", fmt.Errorf("%w (set TMPDIR to a directory that you may write)", err)
	}
	info, err := os.Lstat(path)
	if err != nil {
		return "", err
	}
	if info.Mode()&(fs.ModeType|0o022) != fs.ModeDir || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return "", fmt.Errorf("%s is not a directory that only you may write: remove it, or set TMPDIR", path)
	}
	return path, nil
}
