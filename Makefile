PYTHON ?= python3
BIN := .venv/bin
PACKAGES := actors contracts observability runtime specialists

.PHONY: install demo mcp-servers axe agui test test-slow test-model test-live test-wheel test-bench simulate fuzz lint reference tree bench bench-crash bench-failover bench-failover-dbos bench-fleet bench-soak

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -c constraints.txt -e '.[dev]'
	$(BIN)/python -m compileall -q api $(PACKAGES)
	touch $@

demo: install
	$(BIN)/planray run examples/licences/plan.yaml --tools examples/licences/tools.py
	@echo
	@echo "To have a model plan the same job, set its provider's key and run:"
	@echo "  $(BIN)/planray run --tools examples/licences/tools.py --model PROVIDER:NAME \\"
	@echo "    --goal 'Audit the licences of the installed packages, and write the report to build/licences.md'"

# Real MCP servers for the tests, apart from Planray's own environment.
mcp-servers: build/mcp/venv/bin/mcp-server-git $(if $(shell command -v npm),build/mcp/node_modules/.bin/mcp-inspector-cli)

build/mcp/venv/bin/mcp-server-git: | .venv/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/mcp/venv
	$(BIN)/uv pip install --quiet --python build/mcp/venv/bin/python --compile-bytecode mcp-server-git==2026.10.19 mcp==2.4.1

# The newest Inspector needs Node.js 22.
build/mcp/node_modules/.bin/mcp-inspector-cli:
	npm install --silent --no-audit --no-fund --prefix build/mcp @modelcontextprotocol/server-filesystem@2026.8.31 \
		@modelcontextprotocol/server-everything@2026.8.31 @modelcontextprotocol/inspector-cli@0.15.0

# The accessibility checker for the page's tests.
axe: $(if $(shell command -v npm),build/axe/node_modules)

build/axe/node_modules:
	npm install --silent --no-audit --no-fund --prefix build/axe axe-core@4.14.1

# The AG-UI client for the server's tests.
agui: $(if $(shell command -v npm),build/agui/node_modules)

build/agui/node_modules:
	npm install --silent --no-audit --no-fund --prefix build/agui @ag-ui/client@1.0.5

# Many tests wait on processes, so three workers keep two cores busy.
SUITE := $(BIN)/pytest -q --numprocesses 3 --dist loadfile

test: install mcp-servers agui
	$(SUITE) -m 'not (slow or model or wheel or bench)' $(ARGS)

test-slow: install mcp-servers axe
	$(SUITE) -m 'slow and not (model or wheel or bench)' $(ARGS)

test-model: install
	$(BIN)/pytest -q -m model

# Calls a real provider with your key, about a dozen times. BASE_URL is for a server of your own.
test-live: install
	$(if $(MODEL),,$(error name a model, as in: make test-live MODEL=anthropic:NAME))
	LIVE_MODEL='$(MODEL)' LIVE_BASE_URL='$(BASE_URL)' $(BIN)/pytest -q tests/conformance/test_providers.py $(ARGS)

# FROM=git installs the last commit with plain pip instead, and PYTHON chooses the interpreter.
test-wheel: install
	folder=$$(mktemp -d) && trap 'rm -rf "$$folder"' EXIT && \
		tests/release/install.sh $(or $(FROM),wheel) $(PYTHON) "$$folder" && \
		INSTALLED="$$folder/venv" $(BIN)/pytest -q -m wheel tests/release/test_installation.py tests/release/test_typing.py

simulate: install
	PYTHONPATH=tests $(BIN)/python -m simulation $(ARGS)

fuzz: install
	$(BIN)/uv pip install --quiet --python $(BIN)/python atheris==3.0.0
	PYTHONPATH=tests $(BIN)/python -m fuzz $(ARGS)

lint: install tree
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=build/tree $(BIN)/lint-imports

# The manual's pages on settings and commands.
reference: install
	$(BIN)/python docs/generate.py

# The folders laid out as the package is installed, for the checkers that follow paths.
tree:
	@mkdir -p build/tree/planray
	@find build/tree/planray -maxdepth 1 -type l ! -exec test -e {} \; -delete
	@for path in api/* $(PACKAGES); do ln -sfn ../../../$$path build/tree/planray/; done

bench: install .venv-peers/installed
	$(BIN)/python -m benchmarks.speed --peers .venv-peers/bin/python $(ARGS)

test-bench: install .venv-peers/installed
	$(BIN)/pytest -q -m bench tests/benchmarks

bench-failover: install
	$(BIN)/python -m benchmarks.failover $(ARGS)

bench-failover-dbos: install .venv-peers/installed
	$(BIN)/python -m benchmarks.failover --dbos .venv-peers/bin/python --faults 20 $(ARGS)

bench-fleet: install
	$(BIN)/python -m benchmarks.fleet $(ARGS)

bench-crash: install .venv-peers/installed
	$(BIN)/python -m benchmarks.crash --peers .venv-peers/bin/python $(ARGS)

bench-soak: install
	$(BIN)/python -m benchmarks.soak $(ARGS)

.venv-peers/installed: benchmarks/peers/requirements.txt | install
	test -x .venv-peers/bin/python || $(PYTHON) -m venv --without-pip .venv-peers
	$(BIN)/uv pip install --quiet --python .venv-peers/bin/python --compile-bytecode -r $<
	touch $@
