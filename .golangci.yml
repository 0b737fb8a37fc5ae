version: "2"

run:
  build-tags: [interop]
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - asciicheck
    - bidichk
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - exptostd
    - gocheckcompilerdirectives
    - gocritic
    - godox
    - intrange
    - makezero
    - misspell
    - modernize
    - nilnesserr
    - nolintlint
    - predeclared
    - reassign
    - revive
    - sloglint
    - thelper
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    govet:
      enable: [nilness, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true
    thelper:
      # Helpers call Helper; table entries that take a *testing.T need not.
      test: {begin: false}
      benchmark: {begin: false}
    usetesting:
      # A test's context has ended by the time its clean-up runs.
      context-background: false
  exclusions:
    # Unchecked Close, Flush, Remove and printing.
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/pgshunt/pgshunt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
