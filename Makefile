GO ?= go

.PHONY: build demo test test-arm64 interop lint bench bench-plot clean

build:
	CGO_ENABLED=0 $(GO) build -trimpath -o bin/roced ./cmd/roced
	$(MAKE) -C libverbs

demo: build
	bin/roced demo

test:
	$(GO) test ./...

# Cross-builds everything, and runs the ICRC's tests under Debian's qemu-user.
test-arm64:
	GOARCH=arm64 $(GO) build ./...
	GOARCH=arm64 $(GO) test -exec qemu-aarch64 ./internal/icrc

# Against Soft-RoCE's own code. Needs root; installs the Debian packages that it lacks.
interop:
	test/rxepeer/build >/dev/null
	$(GO) test -tags interop -count=1 -timeout 15m ./test/interop/...

lint:
	$(GO) vet -tags interop ./...
	golangci-lint run
	git grep -lE '^#!.*(ba)?sh$$' -- ':!*.go' ':!*.md' | xargs shellcheck

# Needs root, two idle cores, and Debian's iperf3 and libisal-dev. BENCH passes flags, such as --only xdp.
bench: build
	$(GO) run ./bench/rig $(BENCH)

# Needs gnuplot too.
bench-plot: build
	$(GO) run ./bench/rig --rounds 3 --plot docs/rate.svg

clean:
	rm -rf bin build lib
