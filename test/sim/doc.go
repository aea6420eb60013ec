// Package sim tests the transport by simulation. Each seed plans a mix of requests between two stepped
// devices, runs it on a fake clock over a faulty wire, and compares memory and completions with a model.
//
//	go test ./test/sim                                  # the first few thousand seeds
//	go test ./test/sim -v -run Seeds -first 17 -seeds 1 -show   # one seed, with its plan and packets
//	go test ./test/sim -v -run Seeds -seeds 1000000 -timeout 0
package sim
