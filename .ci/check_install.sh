#!/usr/bin/env bash
# Install the sdist, the wheel built from it, and the git URL outside the checkout, and run the
# demo: on each interpreter given, with the oldest and the newest numpy and scipy that it can have.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
git clone --quiet "$checkout" source

run_demo() {  # the interpreter, then arguments for pip
    local python=$1
    shift
    rm -rf user
    "$python" -m venv user
    user/bin/pip install --quiet --only-binary numpy,scipy,pandas "$@"
    user/bin/python source/examples/seattle_rain.py | grep 'uncorrected p = 1.541116'
    user/bin/python - <<'PYTHON'
import importlib.resources, sys, numpy, scipy
files = importlib.resources.files("cytweedie")
assert all(files.joinpath(f).is_file() for f in ("py.typed", "scalar.pxd", "_kernels/passes.pyi"))
print("passed on", sys.version.split()[0], "numpy", numpy.__version__, "scipy", scipy.__version__)
PYTHON
}

for python in "$@"; do
    rm -rf tools dist
    "$python" -m venv tools
    tools/bin/pip install --quiet build auditwheel patchelf
    tools/bin/python -m build --outdir dist source >build.log 2>&1 || { cat build.log; exit 1; }
    wheel=$(echo dist/*.whl)
    PATH="$work/tools/bin:$PATH" auditwheel repair --wheel-dir dist/repaired "$wheel" 2>&1 | tail -1
    # The declared floors have no wheels for Python 3.13, where these are the first that do.
    oldest=("numpy==1.26.0" "scipy==1.12.0")
    "$python" -c 'import sys; sys.exit(sys.version_info >= (3, 13))' \
        || oldest=("numpy==2.1.0" "scipy==1.14.1")
    for source in "${wheel}[demo]" "$(echo dist/*.tar.gz)[demo]" \
        "cytweedie[demo] @ git+file://localhost$work/source"; do
        echo "== $source"
        run_demo "$python" "$source"
        run_demo "$python" "$source" "${oldest[@]}"
    done
done
