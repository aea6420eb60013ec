package afxdp

// OpenLinux returns the real kernel.
func OpenLinux(config Config) (Kernel, error) { return openLinux(config) }
