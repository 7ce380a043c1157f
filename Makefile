# Every target sets up what it needs, in .venv.

PYTHON ?= python3
# The oldest and the newest torch.
ENDS := 2.11.0 2.16.0
VENV := $(CURDIR)/.venv

export VIRTUAL_ENV := $(VENV)
export PATH := $(VENV)/bin:$(PATH)
export PYO3_PYTHON := $(VENV)/bin/python
export LIBTORCH_USE_PYTORCH := 1
export MATURIN_NO_MISSING_BUILD_BACKEND_WARNING := 1
# The tests start many interpreters, and each would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

# One set of packages and features throughout, so that torch-sys is compiled once.
EVERYTHING := --locked --workspace --all-features
# Rust tests that embed Python need its library and the packages in .venv.
sysconfig = $$(python -c "import sysconfig; print(sysconfig.$(1))")
EMBEDDING = LD_LIBRARY_PATH=$(call sysconfig,get_config_var('LIBDIR')) \
	PYTHONPATH=$(call sysconfig,get_path('purelib'))
LINT := RTORCHPTR_CHECK_ONLY=1 cargo
EXT_HARNESS := --manifest-path tests/ext-harness/Cargo.toml
FUZZ := --manifest-path crates/arena/fuzz/Cargo.toml
ROUND_TRIP := --manifest-path benches/round-trip/Cargo.toml
# Builds an extension against the torch in .venv and installs it.
DEVELOP := uv pip install --no-build-isolation --no-deps --reinstall --editable

.PHONY: setup demo test test-rust test-python check format memcheck soak fuzz bench lock extensions
.PHONY: build-rust check-rust check-python wheel-ends wheel matrix matrix-ends installs package pyo3
.PHONY: test-builds loom wheel-arm test-arm gpu-pack sdist reference
.NOTPARALLEL:

# With the harness's features, so that the two share one build of the C++ bridge.
setup: .venv/.synced
	MATURIN_PEP517_ARGS="--features rtorchptr/ndarray,rtorchptr/rayon" $(DEVELOP) .

.venv/bin/uv:
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet uv

.venv/.synced: requirements.lock | .venv/bin/uv
	uv pip install --quiet --requirement requirements.lock
	touch $@

extensions: setup
	$(DEVELOP) examples/semantic-search
	$(DEVELOP) tests/harness
	MATURIN_PEP517_ARGS="--profile dev" $(DEVELOP) tests/ext-harness

demo: setup
	$(DEVELOP) examples/semantic-search
	python -m semantic_search $(ARGS)

# The debug and the release builds each leave a core idle much of the time, so they run side by side.
test: .venv/.synced
	$(MAKE) build-rust & $(MAKE) extensions && wait $$!
	$(MAKE) --assume-old=extensions test-rust test-python

build-rust: .venv/.synced
	$(EMBEDDING) cargo test $(EVERYTHING) --no-run

test-rust: build-rust
	$(EMBEDDING) cargo test $(EVERYTHING) -- --skip misuse_does_not_compile
	$(EMBEDDING) target/debug/examples/embedding
	$(EMBEDDING) target/debug/examples/with_tch

# The demo is apart because its imports would slow down every test that walks the heap.
test-python: extensions
	pytest -n logical -m "not soak and not cargo" --ignore tests/python/test_demo.py
	pytest tests/python/test_demo.py

# The tests that each need a build of their own.
test-builds: extensions loom
	cargo check --locked --package rtorchptr-types --package rtorchptr-runtime --package rtorchptr-arena --all-targets
	cargo build --locked --no-default-features --examples
	cargo run --locked --no-default-features --example without_python
	cargo run --locked --no-default-features --example own_kernel
	$(EMBEDDING) cargo test $(EVERYTHING) --test compile_fail
	$(DEVELOP) examples/llm-kernels
	$(DEVELOP) examples/ranking-kernels
	pytest -n logical -m cargo --ignore tests/python/test_demo.py

loom:
	RUSTFLAGS="--cfg loom" cargo test --locked --package rtorchptr-runtime --package rtorchptr-arena \
		--test loom --target-dir target/loom

check: check-rust check-python

check-rust: .venv/.synced
	cargo fmt --all --check
	cargo fmt $(EXT_HARNESS) --check
	cargo fmt $(FUZZ) --check
	cargo fmt $(ROUND_TRIP) --check
	$(LINT) clippy $(EVERYTHING) --all-targets -- -D warnings
	$(LINT) clippy --locked --no-default-features -- -D warnings
	cargo clippy --locked $(EXT_HARNESS) -- -D warnings
	cargo clippy --locked $(FUZZ) --no-default-features -- -D warnings
	cargo clippy --locked $(ROUND_TRIP) -- -D warnings
	RUSTDOCFLAGS="-D warnings" $(LINT) doc $(EVERYTHING) --no-deps
	clang-format --dry-run --Werror $$(git ls-files '*.h' '*.cc')

check-python: setup
	ruff format --check
	ruff check
	mypy
	python -m mypy.stubtest --mypy-config-file pyproject.toml rtorchptr._native \
		$(foreach part,cuda memory shm,rtorchptr.$(part)._native)

format: .venv/.synced
	cargo fmt --all
	cargo fmt $(EXT_HARNESS)
	cargo fmt $(FUZZ)
	cargo fmt $(ROUND_TRIP)
	clang-format -i $$(git ls-files '*.h' '*.cc')
	ruff check --fix-only
	ruff format

memcheck: extensions
	$(EMBEDDING) tests/memcheck/run $(EVERYTHING)

soak: extensions
	cargo test --locked --release --package rtorchptr-arena --test kills -- 100000
	pytest -m soak

# What cargo-fuzz would pass, less the sanitizer, which needs a nightly compiler.
COVERAGE := -Cpasses=sancov-module $(foreach option,level=4 inline-8bit-counters pc-table trace-compares,\
	-Cllvm-args=-sanitizer-coverage-$(option))

fuzz:
	RUSTFLAGS="$(COVERAGE)" cargo run --locked --release $(FUZZ) --target $$(rustc --print host-tuple) \
		-- -max_total_time=300 -max_len=320 -timeout=20 -artifact_prefix=target/ $(ARGS)

bench: setup
	$(DEVELOP) benches/probe
	$(DEVELOP) examples/llm-kernels
	$(DEVELOP) examples/ranking-kernels
	$(EMBEDDING) cargo bench --locked --package probe
	cargo run --locked --release $(ROUND_TRIP)
	@# Apart, so that none forks or walks the heap that another has left.
	for file in benches/test_*.py; do pytest $$file || [ $$? = 5 ] || exit; done

# TORCH chooses some versions in place of all.
wheel: .venv/.synced
	python tools/build_wheel.py $(TORCH)

matrix: wheel
	python tools/matrix.py $(TORCH) $(ARGS)

wheel-ends: .venv/.synced
	python tools/build_wheel.py $(ENDS)

matrix-ends: wheel-ends
	python tools/matrix.py --quick $(ENDS)

# From x86-64, for one TORCH.
wheel-arm: .venv/.synced
	python tools/arm.py --wheel-only $(TORCH)

test-arm: .venv/.synced
	python tools/arm.py $(TORCH) $(ARGS)

# For one TORCH.
gpu-pack: setup
	python tools/gpu_pack.py $(TORCH) $(ARGS)

installs: .venv/.synced
	python tools/installs.py $(ARGS)

pyo3: extensions
	python tools/pyo3_versions.py

sdist: .venv/.synced
	maturin sdist --out dist

package: .venv/.synced
	for feature in tch ndarray python extension; do \
		$(LINT) clippy --locked --no-default-features --features $$feature -- -D warnings || exit; \
	done
	cargo package --locked $(foreach crate,-types -runtime -macros -arena -ext,--package rtorchptr$(crate)) --package rtorchptr

reference: setup
	python tools/reference.py > docs/api.md

lock: .venv/bin/uv
	uv pip compile --quiet --group development --universal --python-version 3.11 \
		--no-header --no-annotate --output-file requirements.lock
