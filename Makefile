BIN := .venv/bin

.PHONY: setup shaders demo test lint oldest-torch portability clean

setup:
	@sh tools/setup.sh

shaders: setup
	$(BIN)/python tools/compile_shaders.py

# The shell reads IMAGE from the environment, so that any file name is safe.
export IMAGE
demo: shaders
	$(BIN)/hostrt demo $${IMAGE:+"$$IMAGE"}

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

test: lint shaders
	$(BIN)/python -m pytest -n 2 --dist worksteal -q

oldest-torch: shaders
	sh tools/oldest_torch.sh

portability: shaders
	sh tools/portability.sh

clean:
	rm -rf build dist demo.png hostrt/_builtin
