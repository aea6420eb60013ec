GO ?= go
PREFIX ?= /usr/local
SOAK ?= 30m

.PHONY: build daemon libraries demo test test-race test-arm64 interop interop-bottleneck lint bench bench-plot install uninstall package test-package test-container soak clean

# Only roced run needs the libraries, so a machine without their headers still gets the rest.
build: daemon
	@if $(CC) -E -include rdma/rdma_verbs.h - </dev/null >/dev/null 2>&1; then $(MAKE) libraries; else \
		echo "The libraries for roced run are left out: install gcc, libibverbs-dev and librdmacm-dev, and build again." >&2; fi

# The entry point notes which signals roced run must leave ignored or blocked.
ENTRY = $(if $(filter amd64 arm64,$(shell $(GO) env GOARCH)),-ldflags=-E=roced_entry)
daemon:
	CGO_ENABLED=0 $(GO) build -trimpath $(ENTRY) -o bin/roced ./cmd/roced

libraries:
	$(MAKE) -C libverbs

demo: daemon
	bin/roced demo

test:
	$(GO) test ./...

# The packages in which goroutines share state. The detector needs cgo, and so a compilation of its own.
# It makes the drivers' model allocate, so make test alone counts allocations there.
RACE = ./verbs ./internal/ipc/... ./internal/blocking ./internal/device ./internal/ibcm ./internal/connmgr ./internal/connmgr/source ./internal/link \
	./internal/route ./internal/daemon/... ./internal/perftest ./internal/tool/receive
test-race:
	CGO_ENABLED=1 $(GO) test -race -skip 'DriversModel//nothing_allocates' $(RACE)

# Cross-builds the daemon and the public packages, and runs the ICRC's tests under Debian's qemu-user.
# The proof about flipped bits holds for any processor, and takes minutes there.
test-arm64:
	GOARCH=arm64 $(GO) build ./cmd/roced ./verbs ./layers
	GOARCH=arm64 $(GO) test -exec qemu-aarch64 -skip NoIDExplainsAFlippedBit ./internal/icrc

# Against Soft-RoCE's own code, and under Debian's verbs programs. Needs root; installs the Debian packages that it lacks.
interop:
	test/rxepeer/build >/dev/null
	$(GO) test -tags interop -count=1 -timeout 15m ./test/verbs ./test/interop/...

# All of test/interop through a slow switch port.
interop-bottleneck:
	test/rxepeer/build >/dev/null
	$(GO) test -tags interop -count=1 -timeout 30m ./test/interop -bottleneck

# With -trimpath, Go's cache hands the linter the cgo output of any other checkout, whose paths may be gone.
lint:
	$(GO) vet -tags interop,soak,packaging,container ./...
	golangci-lint run
	CGO_ENABLED=1 GOFLAGS=-trimpath=false golangci-lint run ./bench/isal
	git grep -lE '^#!.*(ba)?sh$$' -- ':!*.go' ':!*.md' | xargs shellcheck

# Needs root, two idle cores, and the packages in docs/performance.md. BENCH passes flags, such as --only xdp or --against REV.
bench: daemon libraries
	$(GO) run ./bench/rig $(value BENCH)

# Needs gnuplot too.
bench-plot: daemon
	$(GO) run ./bench/rig --rounds 3 --plot docs/rate.svg

# Builds nothing, so that it runs as root with no Go on the PATH.
install:
	deploy/install "$(DESTDIR)" "$(PREFIX)"

uninstall:
	deploy/install --remove "$(DESTDIR)" "$(PREFIX)"

# Writes a .deb, an .rpm and a tarball for amd64 and for arm64 to dist/. VERSION replaces what git describes.
package: daemon libraries
	GO="$(GO)" deploy/package dist $(VERSION)

test-package: daemon libraries
	$(GO) test -tags packaging -count=1 ./test/deploy

# Installs the .deb on a fresh Debian under systemd. Needs root, debootstrap and systemd-container.
CONTAINER_ROOT ?= $(CURDIR)/build/debian
test-container: daemon libraries
	test -d "$(CONTAINER_ROOT)" || debootstrap --variant=minbase \
		--include=systemd,dbus,iproute2,procps,curl,perftest,ibverbs-utils bookworm "$(CONTAINER_ROOT)"
	$(GO) test -tags packaging,container -count=1 -run UnderSystemd ./test/deploy -root "$(CONTAINER_ROOT)"

# Needs root.
soak:
	$(GO) test -tags soak -count=1 -timeout 0 -v ./test/soak -length $(SOAK)

clean:
	rm -rf bin build dist lib
