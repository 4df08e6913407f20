VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
GO_BUILD = go build -ldflags '-X github.com/weir/weir/internal/version.release=$(VERSION)'
PLATFORMS = linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
SHA256 = $(if $(shell command -v sha256sum),sha256sum,shasum -a 256)

LINT_VERSION = 2.12.2
LINT_HOME = $(CURDIR)/bin/lint-$(LINT_VERSION)
LINT = bin/lint-$(LINT_VERSION)/bin/golangci-lint

# These packages measure real time, so they run apart from the rest.
TIMED = ./integration/...
SIMULATION = ./consumer/internal/simulation
UNITS = $(filter-out $(shell go list $(TIMED) $(SIMULATION)),$(shell go list ./...))
# Go's tools are a fifth quicker if they collect less garbage. The linter has vet's checks.
ROOMY = GOGC=400
GO_TEST = go test -vet=off
# Go's test cache cannot see the binary change, hence -count=1.
GO_TEST_TIMED = WEIR_TEST_BINARY='$(CURDIR)/bin/weir' $(GO_TEST) -count=1
# This takes so many steps that it runs without the race detector.
LONG = OverAMillionSteps

.PHONY: build demo test lint soak bench dist programs clean
.NOTPARALLEL:

build:
	$(GO_BUILD) -o bin/weir ./cmd/weir

# make demo ARGS='--duration 30s'
demo: build
	bin/weir demo $(ARGS)

# The race detector slows the simulation tenfold, so it watches ten seeds, and the orders that seeds lack.
# It cannot see into the built binary, so the tests that drive it run without, two packages at a time.
test: programs build
	$(ROOMY) $(GO_TEST) -p 3 -race -skip '$(LONG)' $(UNITS)
	$(ROOMY) WEIR_TEST_SEEDS=10 $(GO_TEST) -race -run 'Seeds|Peek|Forgotten' $(SIMULATION)
	$(ROOMY) $(GO_TEST) $(SIMULATION) ./throttle
	$(GO_TEST_TIMED) -p 2 -timeout 20m $(TIMED)

# The full sizes and tight figures need an idle machine.
# make soak SEEDS=1000 CHAOS=5m ARGS='-run ThreeKafka/Storm'
SEEDS = 10000
CHAOS = 20m
soak: programs build
	$(ROOMY) WEIR_TEST_SEEDS=$(SEEDS) $(GO_TEST) -count=1 -timeout 4h $(SIMULATION)
	WEIR_TEST_FULL=1 WEIR_TEST_CHAOS=$(CHAOS) $(GO_TEST_TIMED) -p 1 -v -timeout 4h ./integration/... $(ARGS)
	WEIR_TEST_FULL=1 $(GO_TEST_TIMED) -v -timeout 4h -run '^$$' -bench . -benchtime=1x -p 1 ./integration ./integration/endpoints

# Needs an idle Linux machine. WEIR_BENCH_SCALE scales the message counts, WEIR_BENCH_RUNS replaces the three runs
# of each figure, and WEIR_BENCH_PROFILE names a directory for profiles.
# WEIR_BENCH_RUNS=1 make bench BENCH='Defer|Drain' ARGS='-skip Kafka'
BENCH ?= .
bench: programs build
	$(if $(filter .,$(BENCH)),$(GO_TEST) -run '^$$' -bench Contended ./throttle)
	WEIR_BENCH_PROFILE='$(abspath $(WEIR_BENCH_PROFILE))' \
		$(GO_TEST_TIMED) -run '^$$' -bench '$(BENCH)' -benchtime=1x -timeout 2h ./integration/bench $(ARGS)

programs:
	@.ci/install

lint: $(LINT)
	$(ROOMY) $(LINT) run

# Compiling the linter takes minutes, so a built one is taken where micromamba can get it.
$(LINT):
	command -v micromamba >/dev/null && micromamba create -q -y -p '$(LINT_HOME)' -c conda-forge golangci-lint=$(LINT_VERSION) || \
		GOBIN='$(LINT_HOME)/bin' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(LINT_VERSION)

dist:
	rm -rf dist
	set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*} arch=$${platform#*/}; name=weir-$(VERSION)-$$os-$$arch; \
		CGO_ENABLED=0 GOOS=$$os GOARCH=$$arch $(GO_BUILD) -trimpath -o dist/$$name/weir ./cmd/weir; \
		cp -R $(wildcard README.md) docs dist/$$name; \
		tar -C dist -czf dist/$$name.tar.gz $$name; \
		rm -r dist/$$name; \
	done
	cd dist && $(SHA256) *.tar.gz >SHA256SUMS

clean:
	rm -rf bin dist
