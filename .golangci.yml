version: "2"
run:
  build-tags: [interop, isal, soak, packaging, container]
  allow-serial-runners: true
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, gocritic, intrange, misspell, nolintlint, revive, unconvert, unparam, usetesting]
  settings:
    misspell:
      ignore-rules: [ect] # ECN-capable transport
    revive:
      enable-default-rules: true
      rules:
        - name: var-naming
          arguments: [[QPS]] # here QPs are queue pairs
  exclusions:
    generated: disable
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/roced/roced]
