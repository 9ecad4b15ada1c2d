BIN := .venv/bin

.PHONY: setup shaders demo test exhaustive lint oldest-torch portability clean

setup:
	@sh tools/setup.sh

shaders: setup
	$(BIN)/python tools/compile_shaders.py

# The shell reads IMAGE from the environment, so that any file name is safe.
export IMAGE
demo:
	@sh tools/setup.sh demo
	$(BIN)/python tools/compile_shaders.py
	$(BIN)/hostrt demo $${IMAGE:+"$$IMAGE"}

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# Two workers fill two cores, and the idle threads of NumPy and PyTorch would spin on them.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal -q

# mypy keeps only one core busy. With PYTHONDONTWRITEBYTECODE set, each subprocess of a test would compile hostrt anew.
test: setup
	@$(MAKE) --no-print-directory -j 2 -o setup lint shaders
	$(BIN)/python -m compileall -q hostrt
	$(PYTEST)

exhaustive: shaders
	$(PYTEST) -m exhaustive

oldest-torch: shaders
	sh tools/oldest_torch.sh

portability: shaders
	sh tools/portability.sh $(PARTS)

clean:
	rm -rf build dist demo.png hostrt/_builtin
