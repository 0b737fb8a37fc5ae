GO       ?= go
PREFIX   ?= $(if $(filter 0,$(shell id -u)),/usr/local,$(HOME)/.local)
VERSION  ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
FUZZTIME ?= 10s
SOAK     ?= 20m
# Flags for the benchmark harness, such as BENCHFLAGS='-rows simple-64'.
BENCHFLAGS ?=
PLATFORMS  ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

LINT_VERSION := 2.15.0
LINT_DIR     := $(CURDIR)/bin/golangci-lint-$(LINT_VERSION)
LINT         := PATH="$(LINT_DIR):$$PATH" golangci-lint

# Not under the home directory: for root, the server runs as another user.
PG18_PREFIX ?= /var/tmp/pgshunt-postgresql-18-$(shell id -u)

BUILD := CGO_ENABLED=0 $(GO) build -trimpath -ldflags '-X main.version=$(VERSION)'

.PHONY: build install demo test soak bench bench-full fuzz lint interop dist clean help

build: ## Write bin/pgshunt
	$(BUILD) -o bin/pgshunt ./cmd/pgshunt

install: build ## Copy pgshunt to PREFIX/bin
	install -d '$(DESTDIR)$(PREFIX)/bin'
	install -m 755 bin/pgshunt '$(DESTDIR)$(PREFIX)/bin/pgshunt'

demo: build ## Tour the proxy on throwaway servers
	$(BUILD) -o bin/pgshunt-demo ./cmd/demo
	@bin/pgshunt-demo -pgshunt bin/pgshunt

test: ## Run the tests, with the race detector, on throwaway servers
	$(GO) test -race ./...
	$(GO) test -run Footprint ./internal/proxy

soak: ## Mix faults under load for SOAK, and check that resources stay flat
	$(GO) test -count=1 -timeout 0 -v -run '^TestSoak$$' ./internal/e2e/faults -soak $(SOAK)

bench bench-full: build ## Compare with PgBouncer: a few rows, or all of them
	$(BUILD) -o bin/pgshunt-bench ./bench/pgshunt-bench
	bin/pgshunt-bench -pgshunt bin/pgshunt $(if $(filter bench-full,$@),-rows all) $(BENCHFLAGS)

fuzz: ## Run every fuzz target for FUZZTIME
	@set -e; grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z0-9_]*' . | while IFS=': ' read -r file _ target; do \
		echo "$$target"; \
		$(GO) test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1s "$$(dirname "$$file")"; \
	done

lint: ## Run golangci-lint and go vet, and compile for macOS
	@$(LINT) version --short 2>/dev/null | grep -qxF $(LINT_VERSION) || { \
		echo 'Installing golangci-lint $(LINT_VERSION) under bin/'; \
		GOBIN='$(LINT_DIR)' $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION); }
	$(LINT) run ./...
	$(GO) vet -tags interop ./...
	CGO_ENABLED=0 GOOS=darwin GOARCH=arm64 $(GO) build ./...

INTEROP_PACKAGES = $(sort $(dir $(shell grep -rl --include='*_test.go' '^//go:build interop' .)))
PG18_PACKAGES    = $(wildcard ./internal/interop/ ./internal/e2e/ ./internal/source/ ./replication/)

interop: $(PG18_PREFIX)/bin/postgres ## Run other people's drivers and tools through the proxy, also on PostgreSQL 18
	$(GO) test -count=1 -timeout 30m -tags interop $(INTEROP_PACKAGES)
	PGSHUNT_PG_BIN='$(PG18_PREFIX)/bin' $(GO) test -count=1 -timeout 30m -tags interop $(addsuffix ...,$(PG18_PACKAGES))

$(PG18_PREFIX)/bin/postgres:
	@command -v micromamba >/dev/null || { echo 'Install micromamba, or set PG18_PREFIX to an installation of PostgreSQL 18.' >&2; exit 1; }
	micromamba create --yes --quiet --always-copy --prefix '$(PG18_PREFIX)' --channel conda-forge 'postgresql=18'

dist: ## Write release archives and their checksums to dist/
	rm -rf dist
	@set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*} arch=$${platform#*/}; name=pgshunt-$(VERSION)-$$os-$$arch; \
		echo "dist/$$name.tar.gz"; \
		GOOS=$$os GOARCH=$$arch $(BUILD) -o "dist/$$name/pgshunt" ./cmd/pgshunt; \
		cp -R LICENSE README.md docs "dist/$$name/"; \
		tar -C dist -czf "dist/$$name.tar.gz" "$$name"; \
		rm -r "dist/$$name"; \
	done
	cd dist && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) *.tar.gz > SHA256SUMS

clean: ## Remove bin/ and dist/
	rm -rf bin dist

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z].*## / { printf "%-18s %s\n", $$1, $$2 }' Makefile
