package receive

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// PartialSuffix is added to the name under which a failed transfer's data is kept.
const PartialSuffix = ".partial"

const maxSymlinks = 40 // as in the kernel

// Output is where a transfer goes: a temporary file that takes a regular file's place once it is whole,
// or else a device or a pipe, which is written directly. End it with Commit or Abandon.
type Output struct {
	file *os.File
	name string // as the user gave it
	// target is the path to replace, its symlinks followed. It is empty for a device or a pipe.
	target   string
	position int64
	written  bool
}

// CreateOutput checks all that it can about a destination, and changes nothing there yet.
func CreateOutput(ctx context.Context, name string) (*Output, error) {
	o := &Output{name: name}
	existing, err := os.Stat(name)
	switch {
	case name == "":
		return nil, errors.New("the output's name is empty")
	case err == nil && existing.IsDir():
		return nil, fmt.Errorf("%q is a directory: name a file in it", name)
	case err == nil && !existing.Mode().IsRegular():
		err = o.openSpecial(ctx)
	case err == nil || errors.Is(err, fs.ErrNotExist):
		err = o.openTemporary(existing)
	}
	if err != nil {
		return nil, o.failure(err)
	}
	return o, nil
}

// failure names the user's file, and not the temporary one.
func (o *Output) failure(err error) error {
	if pathError, ok := err.(*fs.PathError); ok { //nolint:errorlint // a wrapper's text must stay
		err = pathError.Err
	}
	return fmt.Errorf("write %q: %w", o.name, err)
}

// openSpecial can be interrupted, because opening a pipe waits for its reader.
func (o *Output) openSpecial(ctx context.Context) error {
	opened := make(chan error, 1)
	go func() {
		var err error
		o.file, err = os.OpenFile(o.name, os.O_WRONLY, 0)
		opened <- err
	}()
	select {
	case err := <-opened:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (o *Output) openTemporary(existing fs.FileInfo) (err error) {
	if o.target, err = followSymlinks(o.name); err != nil {
		return err
	}
	if partial, err := os.Lstat(o.target + PartialSuffix); err == nil && partial.IsDir() {
		return fmt.Errorf("%q is a directory, and a failed transfer would be kept under that name", o.target+PartialSuffix)
	} else if errors.Is(err, unix.ENAMETOOLONG) {
		return fmt.Errorf("the name leaves no room for %s: shorten it", PartialSuffix)
	}
	mode := fs.FileMode(0o666)
	if existing != nil {
		// Renaming would get past the file's own protection.
		if err := unix.Access(o.target, unix.W_OK); err != nil {
			return err
		}
		mode = 0o600
	}
	directory := filepath.Dir(o.target)
	o.file, err = os.OpenFile(filepath.Join(directory, ".roced-"+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return fmt.Errorf("create a file in %q: %w", directory, errors.Unwrap(err))
	}
	if existing != nil {
		// Only root may give a file away, and some file systems have neither owners nor modes.
		owner := existing.Sys().(*syscall.Stat_t)
		_ = o.file.Chown(-1, int(owner.Gid))
		_ = o.file.Chown(int(owner.Uid), -1)
		_ = o.file.Chmod(existing.Mode().Perm())
	}
	return nil
}

// followSymlinks differs from filepath.EvalSymlinks in that the last target need not exist.
func followSymlinks(path string) (string, error) {
	for range maxSymlinks {
		directory, base := filepath.Split(path)
		directory, err := filepath.EvalSymlinks(directory + ".")
		if err != nil {
			return "", err
		}
		path = filepath.Join(directory, base)
		next, err := os.Readlink(path)
		if err != nil {
			return path, nil // not a symlink
		}
		path = next
		if !filepath.IsAbs(next) {
			path = directory + "/" + next // Join would drop a ".." that follows a symlink
		}
	}
	return "", unix.ELOOP
}

// Room returns the free bytes where a regular file goes, and whether they are known.
func (o *Output) Room() (uint64, bool) {
	var system unix.Statfs_t
	if o.target == "" || unix.Statfs(o.file.Name(), &system) != nil || system.Blocks == 0 {
		return 0, false
	}
	return system.Bavail * uint64(system.Bsize), true
}

// Shares reports whether the data goes into the same pipe as what is written to other.
func (o *Output) Shares(other *os.File) bool {
	ours, ourErr := o.file.Stat()
	theirs, theirErr := other.Stat()
	return ourErr == nil && theirErr == nil && ours.Mode()&fs.ModeNamedPipe != 0 && os.SameFile(ours, theirs)
}

// WriteAt seeks only for data that is out of order, so that a pipe works too.
func (o *Output) WriteAt(data []byte, offset int64) (int, error) {
	if offset != o.position {
		if _, err := o.file.Seek(offset, 0); err != nil {
			return 0, o.failure(fmt.Errorf("the sender's WRITEs are out of order: %w", errors.Unwrap(err)))
		}
	}
	n, err := o.file.Write(data)
	o.position, o.written = offset+int64(n), o.written || n > 0
	if err != nil {
		return n, o.failure(err)
	}
	return n, nil
}

// SetWriteDeadline bounds the writes to a pipe.
func (o *Output) SetWriteDeadline(t time.Time) error { return o.file.SetWriteDeadline(t) }

// Commit syncs the data and puts it in the destination's place. If it cannot, it abandons the output.
func (o *Output) Commit() error {
	// Pipes and most devices have nothing to sync.
	if err := o.file.Sync(); err != nil && !errors.Is(err, unix.EINVAL) {
		return o.Abandon(fmt.Errorf("%w; any of the data may be missing from offset 0 on", o.failure(err)))
	}
	if o.target != "" {
		if err := os.Rename(o.file.Name(), o.target); err != nil {
			return o.Abandon(fmt.Errorf("every byte arrived, but %q cannot be replaced: %w", o.name, errors.Unwrap(err)))
		}
		// Makes the new name last too, in a directory that may be read and synced.
		if directory, err := os.Open(filepath.Dir(o.target)); err == nil {
			_ = errors.Join(directory.Sync(), directory.Close())
		}
	}
	return o.file.Close()
}

// Abandon leaves the destination as it was, keeps any data beside it, and adds that name to the cause.
// A nil Output has nothing to keep.
func (o *Output) Abandon(cause error) error {
	if o == nil {
		return cause
	}
	defer o.file.Close()
	kept := o.target + PartialSuffix
	switch {
	case o.target == "":
		return cause
	case !o.written: // an earlier run's partial file is worth more than an empty one
		return errors.Join(cause, os.Remove(o.file.Name()))
	case os.Rename(o.file.Name(), kept) != nil:
		if _, err := os.Lstat(o.file.Name()); err != nil {
			return fmt.Errorf("%w; the temporary file was removed meanwhile", cause)
		}
		kept = o.file.Name()
	}
	return fmt.Errorf("%w; what arrived is kept as %q", cause, kept)
}
