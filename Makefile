PYTHON ?= python3
BIN := .venv/bin
BUILT_FROM := pyproject.toml $(wildcard engine/io/c/* engine/rank/*.c workloads/*.c)

.PHONY: demo test test-beds test-quick check bench bench-qualify bench-acceptance bench-verdicts bench-diagnosis bench-modelload bench-mix bench-console bench-cluster bench-inputs stress

demo: .venv/installed
	$(BIN)/feedbench demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 3 --dist loadfile -m 'not alone and not beds'
	$(BIN)/pytest -m alone

test-beds: .venv/installed-dev
	$(BIN)/pytest -m beds

test-quick: .venv/installed-dev
	$(BIN)/pytest --ignore tests/system -m 'not slow'

check: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/pip install --quiet --no-deps --upgrade --target .venv/s3dlio s3dlio==0.10.0
	$(BIN)/python benchmarks/speed.py $(if $(DLIO),--dlio "$(DLIO)") $(if $(UPSTREAM),--upstream "$(UPSTREAM)")

bench-qualify: .venv/installed-dev
	$(BIN)/python benchmarks/qualify.py

bench-acceptance: .venv/installed-dev
	$(BIN)/python benchmarks/acceptance.py $(if $(MDTEST),--mdtest "$(MDTEST)")

bench-verdicts: .venv/installed-dev
	$(BIN)/python benchmarks/verdicts.py

bench-diagnosis: .venv/installed-dev
	$(BIN)/pip install --quiet --editable '.[real-jobs]'
	$(BIN)/python benchmarks/diagnosis.py $(if $(DLIO),--dlio "$(DLIO)")

bench-modelload: .venv/installed-dev
	$(BIN)/pip install --quiet humanize
	for release in 0.16.1 0.18.0; do \
		$(BIN)/pip install --quiet --no-deps --upgrade --target .venv/streamers/$$release runai-model-streamer==$$release; \
	done
	$(BIN)/python benchmarks/modelload.py "$(MODEL)" $(if $(BEDS),--beds $(BEDS))

bench-mix: .venv/installed-dev
	$(BIN)/python benchmarks/mix.py

bench-console: .venv/installed-dev
	$(BIN)/python benchmarks/console.py

bench-cluster: .venv/installed-dev
	$(BIN)/python benchmarks/cluster.py

bench-inputs: .venv/installed-dev
	$(BIN)/python benchmarks/inputs.py

stress: .venv/installed-dev
	$(BIN)/python benchmarks/stress.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: $(BUILT_FROM) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: $(BUILT_FROM) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
