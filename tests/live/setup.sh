#!/bin/sh
# Installs what `pytest -m live` needs into $RXLLM_LIVE_DIR (default .cache/live): llama.cpp, Ollama and a
# model of 135M parameters. Needs micromamba and ../shared/local-model. What is already there is kept.
set -eu

root=$(cd "$(dirname "$0")/../.." && pwd)
live=${RXLLM_LIVE_DIR:-$root/.cache/live}
converter=${RXLLM_SHARED:-$root/../shared}/local-model/to_gguf.py
mkdir -p "$live"
live=$(cd "$live" && pwd)

install() { # folder, program, package
    [ -x "$live/$1/bin/$2" ] || micromamba create --yes --quiet --prefix "$live/$1" --channel conda-forge "$3"
}
install llama llama-server 'llama.cpp=9222=cpu*'
install ollama ollama 'ollama=0.24.0=cpu*'

if [ ! -f "$live/smol.gguf" ]; then
    [ -f "$converter" ] || { echo "Cannot convert the model: $converter is missing." >&2; exit 1; }
    work=$(mktemp -d "$live/model.XXXXXX")
    trap 'rm -rf "$work"' EXIT
    python3 -m venv "$work/venv"
    "$work/venv/bin/pip" install --quiet huggingface_hub gguf numpy
    "$work/venv/bin/hf" download HuggingFaceTB/SmolLM2-135M-Instruct --quiet --local-dir "$work/smol" \
        config.json tokenizer.json tokenizer_config.json model.safetensors
    "$work/venv/bin/python" "$converter" "$work/smol" "$work/smol.gguf"
    mv "$work/smol.gguf" "$live/smol.gguf"
fi
echo "The live tests can run from $live."
