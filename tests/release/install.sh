#!/usr/bin/env bash
# Installs Planray into FOLDER/venv as a user would, with no extras: install.sh (wheel | git) PYTHON FOLDER
set -euo pipefail
from=$1 python=$2 folder=$3
checkout=$(cd "$(dirname "$0")/../.." && pwd)

"$python" -m venv "$folder/venv"
if [ "$from" = git ]; then
    "$folder/venv/bin/pip" install --quiet "git+file://$checkout"
else
    # The wheel is built from the source archive, so files left in build/ cannot get into it.
    uv=$checkout/.venv/bin/uv
    "$uv" build --quiet --python "$python" --out-dir "$folder/dist" "$checkout"
    "$uv" pip install --quiet --python "$folder/venv/bin/python" --compile-bytecode \
        -c "$checkout/constraints.txt" "$folder"/dist/*.whl
fi
