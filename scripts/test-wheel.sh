#!/bin/sh
# Build the wheel, install it with plain pip in a new environment, and test it there.
# Usage: test-wheel.sh UV PYTHON [PYTEST_ARGUMENT...]
set -eu
uv=$1
python=$2
shift 2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' INT TERM
bin=$work/env/bin

"$uv" build --quiet --python "$python" --out-dir "$work"
wheel=$(echo "$work"/*.whl)
"$uv" venv --quiet --seed --python "$python" "$work/env"

# The test tools come later, since what they bring could hide a missing dependency.
"$bin/pip" install --quiet --no-compile "${wheel}[qt]"
"$bin/pip" freeze | grep -iE '^(anndata|imagecodecs|napari|numba|numpy|pyside6.*|scanpy|torch)=='
"$bin/npe2" validate --imports napari-cosmos
(cd "$work" && QT_QPA_PLATFORM=offscreen "$bin/napari-cosmos" demo)

"$bin/pip" install --quiet --no-compile "${wheel}[test]"
"$bin/python" -m pytest -p no:cacheprovider -k "not squidpy" "$@"
