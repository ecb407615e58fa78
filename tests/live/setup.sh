#!/bin/sh
# Installs what `pytest -m live` needs into $RXLLM_LIVE_DIR (default .cache/live): llama.cpp, Ollama and a
# model of 135M parameters. `make test-live` runs it. Needs micromamba. What is already there is kept.
set -eu

root=$(cd "$(dirname "$0")/../.." && pwd)
live=${RXLLM_LIVE_DIR:-$root/.cache/live}
mkdir -p "$live"
live=$(cd "$live" && pwd)

install() { # folder, program, package
    [ -x "$live/$1/bin/$2" ] || micromamba create --yes --quiet --prefix "$live/$1" --channel conda-forge "$3"
}
install llama llama-server 'llama.cpp=9222=cpu*'
install ollama ollama 'ollama=0.24.0=cpu*'

[ -f "$live/smol.gguf" ] || "$root/.venv/bin/uv" run --quiet "$root/tests/live/to_gguf.py" "$live/smol.gguf"
echo "The live tests can run from $live."
