# /// script
# dependencies = ["gguf", "huggingface-hub", "numpy"]
# ///
"""Downloads SmolLM2-135M-Instruct and writes it as a GGUF file, which llama.cpp and Ollama both load.

llama.cpp's own converter needs PyTorch. This one needs only numpy, and knows only this model's layout.

Usage: uv run to_gguf.py OUTPUT
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import gguf
import numpy as np
from huggingface_hub import snapshot_download

NAME = "SmolLM2-135M-Instruct"
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
QUANTIZATION = gguf.GGMLQuantizationType.Q8_0


def add_architecture(writer, config):
    writer.add_name(NAME)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])


def add_tokenizer(writer, config, tokenizer):
    ids = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if id in special else gguf.TokenType.NORMAL for id in range(len(ids))]
    )
    writer.add_token_merges(
        [merge if isinstance(merge, str) else " ".join(merge) for merge in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def read_tensors(path):
    """Yields each name and tensor of a safetensors file of bfloat16, as float32."""
    raw = np.memmap(path, np.uint8, "r")
    header_end = 8 + int.from_bytes(raw[:8], "little")
    header, data = json.loads(bytes(raw[8:header_end])), raw[header_end:]
    header.pop("__metadata__", None)
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        # numpy has no bfloat16, which is the upper half of a float32.
        bits = np.asarray(data[start:end]).view("<u2").astype("<u4") << 16
        yield name, bits.view("<f4").reshape(entry["shape"])


def interleave(tensor, heads):
    """Reorders rows for llama.cpp, which rotates neighbouring pairs where Hugging Face rotates two halves."""
    return tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)


def add_tensors(writer, config, path):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotated_heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in read_tensors(path):
        if heads := rotated_heads.get(name.split(".")[-2]):
            tensor = interleave(tensor, heads)
        gguf_name = names.get_name(name, try_suffixes=(".weight",))
        if tensor.ndim == 1:
            writer.add_tensor(gguf_name, tensor)
        else:
            writer.add_tensor(gguf_name, gguf.quantize(tensor, QUANTIZATION), raw_dtype=QUANTIZATION)


def convert(folder, output):
    def read(name):
        return json.loads((folder / name).read_text("utf-8"))

    config, writer = read("config.json"), gguf.GGUFWriter(output, "llama")
    add_architecture(writer, config)
    add_tokenizer(writer, config, read("tokenizer.json"))
    writer.add_chat_template(read("tokenizer_config.json")["chat_template"])
    add_tensors(writer, config, folder / "model.safetensors")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    output = Path(sys.argv[1])
    # The file gets its name last, so that an interrupted run does not look finished.
    with TemporaryDirectory(dir=output.parent) as work:
        snapshot_download(f"HuggingFaceTB/{NAME}", local_dir=work, allow_patterns=FILES)
        convert(Path(work), Path(work, output.name))
        Path(work, output.name).replace(output)
