version: "2"
run:
  build-tags: [interop]
  allow-serial-runners: true
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, gocritic, intrange, misspell, nolintlint, revive, unconvert, unparam, usetesting]
  exclusions:
    generated: disable
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/roced/roced]
