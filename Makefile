GO ?= go

.PHONY: build demo test interop lint clean

build:
	CGO_ENABLED=0 $(GO) build -trimpath -o bin/roced ./cmd/roced

demo: build
	bin/roced demo

test:
	$(GO) test ./...

# Against Soft-RoCE's own code. Needs root; installs the Debian packages that it lacks.
interop:
	test/rxepeer/build >/dev/null
	$(GO) test -tags interop -count=1 -timeout 15m ./test/interop/...

lint:
	$(GO) vet -tags interop ./...
	golangci-lint run

clean:
	rm -rf bin
