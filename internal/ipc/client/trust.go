package client

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/roced/roced/internal/ipc/admin"
	"github.com/roced/roced/internal/ipc/protocol"
)

// TrustVariable names the environment variable with the ID of another user whose daemon may have this
// process's memory.
const TrustVariable = "ROCED_TRUST_UID"

// checkOwner accepts a daemon of root or of this user, or one that root has let into its run directory.
// The C library applies the same rule.
func checkOwner(conn *net.UnixConn, path string) error {
	daemon, err := admin.PeerOf(conn)
	if err != nil {
		return fmt.Errorf("identify the daemon: %w", err)
	}
	path, _ = filepath.EvalSymlinks(path) // empty on failure
	if daemon.Privileged() || strings.HasPrefix(path, admin.RunDirectory+"/") || os.Getenv(TrustVariable) == strconv.Itoa(int(daemon.UID)) {
		return nil
	}
	return fmt.Errorf("the daemon on %q belongs to user %d, who could read and write all of this program's memory: set %s=%d to allow that",
		path, daemon.UID, TrustVariable, daemon.UID)
}

func (d *Device) grantMemory() error {
	if d.distrust != nil {
		return d.distrust
	}
	files, err := openMemory()
	if err != nil {
		return fmt.Errorf("grant the daemon this program's memory: %w", err)
	}
	defer (&protocol.Frame{Files: files}).CloseFiles()
	_, err = d.CallWithFiles(protocol.CallGrantMemory, nil, nil, 0, files...)
	return err
}
