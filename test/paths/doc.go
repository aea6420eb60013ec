// Package paths simulates sustained traffic between two devices, in virtual time, on paths that are congested,
// long, lossy or reordering. It holds congestion control and recovery to their targets; test/sim checks what
// each request does. A run depends on nothing but its seed.
package paths
