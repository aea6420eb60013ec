//go:build !amd64 && !arm64

package icrc

func supportedKernels() []kernel { return []kernel{slicing} }

func begin(network, headers []byte) State { return beginMasked(network, headers) }

func update(s State, p []byte) State { return updateSlicing(s, p) }

func copyUpdate(s State, dst, src []byte) State { return copySlicing(s, dst, src) }
