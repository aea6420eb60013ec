package launch

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/roced/roced/internal/ibcm"
	"github.com/roced/roced/internal/ipc/protocol"
	"github.com/roced/roced/internal/rdma"
)

const devicePath = "sys/class/infiniband/roced0/"

// live is the text of a placeholder, for which the preloaded library asks the daemon. It knows one by the sticky bit.
const live = "N/A"

// inFours writes bytes as sysfs writes GUIDs and GIDs.
func inFours(b []byte) string {
	var groups []string
	for ; len(b) > 0; b = b[2:] {
		groups = append(groups, hex.EncodeToString(b[:2]))
	}
	return strings.Join(groups, ":")
}

// describe returns the files that a kernel device with this port would have, by path.
func describe(port *protocol.Port) map[string]string {
	name := unix.ByteSliceToString(port.Name[:])
	guid := inFours(binary.BigEndian.AppendUint64(nil, ibcm.GUID(port.MAC)))
	files := map[string]string{
		"sys/class/infiniband_verbs/abi_version":         "6",
		"sys/class/infiniband_verbs/uverbs0/abi_version": "1",
		"sys/class/infiniband_verbs/uverbs0/ibdev":       "roced0",
	}
	for path, text := range map[string]string{
		"node_type": "1: CA", "node_desc": "roced", "board_id": "roced", "hca_type": "roced",
		"node_guid": guid, "sys_image_guid": guid, "fw_ver": fmt.Sprintf("%d.0.0", protocol.Version),
		"device/numa_node": "-1", "device/net/" + name + "/dev_port": "0",
		"hw_rev": "0x0", "ports/1/link_layer": "Ethernet", "ports/1/cap_mask": "0x04010000",
		"ports/1/lid_mask_count": "0", "ports/1/sm_lid": "0x0", "ports/1/sm_sl": "0",
		"ports/1/rate": "25 Gb/sec (1X EDR)", "ports/1/lid": "0x0", "ports/1/pkeys/0": "0xffff",
	} {
		files[devicePath+path] = text
	}
	for path := range protocol.PortFiles(port.Up, &rdma.Counters{}) {
		files[devicePath+"ports/1/"+path] = live
	}
	for i, gid := range port.GIDs {
		if gid.Addr().IsValid() {
			files[fmt.Sprint(devicePath, "ports/1/gids/", i)] = inFours(gid[:])
			files[fmt.Sprint(devicePath, "ports/1/gid_attrs/types/", i)] = "RoCE v2"
			files[fmt.Sprint(devicePath, "ports/1/gid_attrs/ndevs/", i)] = name
		}
	}
	return files
}

// WriteTree writes the port's files, and returns their root. The root is named after its contents, so runs
// share it, may write it at the same time, and need not remove it.
func WriteTree(port *protocol.Port) (string, error) {
	directory, err := userDirectory()
	if err != nil {
		return "", err
	}
	files := describe(port)
	sum := sha256.Sum256(fmt.Append(nil, files))
	root := filepath.Join(directory, fmt.Sprintf("tree-%x", sum[:8]))
	for path, text := range files {
		if err := overwrite(filepath.Join(root, path), text); err != nil {
			return "", err
		}
	}
	nodes := filepath.Join(root, "dev/infiniband")
	if err := os.MkdirAll(nodes, 0o755); err != nil {
		return "", err
	}
	for _, node := range []string{"uverbs0", "rdma_cm"} { // programs check only that they are character devices
		if err := os.Symlink(os.DevNull, filepath.Join(nodes, node)); err != nil && !errors.Is(err, fs.ErrExist) {
			return "", err
		}
	}
	return root, nil
}

// overwrite does not truncate, so a reader never finds the file empty.
func overwrite(path, text string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	mode := fs.FileMode(0o644)
	if text == live {
		mode |= fs.ModeSticky
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, mode)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text + "\n")
	return errors.Join(err, file.Close())
}
