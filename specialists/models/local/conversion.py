"""Safetensors of the llama architecture as an 8-bit GGUF file, without torch. What it cannot do exactly, it refuses."""

import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf.utility import LocalTensor, SafetensorsLocal

from planray.contracts.errors import PlanrayError

_PRE_TOKENIZERS: dict[tuple[str, ...], str] = {("Digits", "ByteLevel"): "smollm", ("ByteLevel",): "gpt-2"}
_BLOCK = 32
"""Weights in one block of Q8_0."""


def check_convertible(folder: Path) -> None:
    config = _json(folder / "config.json")
    if config.get("model_type") != "llama":
        problem = f"its architecture is {config.get('model_type')}, not llama"
    elif config.get("rope_scaling") or _rope(config).get("rope_type", "default") != "default":
        problem = "it scales its positions"
    elif not _pre_tokenizer(_json(folder / "tokenizer.json")):
        problem = "its tokenizer is not a plain byte-level one"
    else:
        return
    raise PlanrayError("unknown_model", f"it cannot be converted, because {problem}; name a GGUF file or repository")


def convert(folder: Path, target: Path) -> None:
    config = _json(folder / "config.json")
    heads = config["num_attention_heads"]
    shared_heads = config.get("num_key_value_heads", heads)
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    writer = gguf.GGUFWriter(target, "llama", use_temp_file=True)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(shared_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(_rope(config).get("rope_theta", 10_000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_tokenizer(writer, folder, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for file in sorted(folder.glob("model*.safetensors")):
        for name, tensor in SafetensorsLocal(file).tensors.items():
            if known := names.get_name(name, try_suffixes=(".weight", ".bias")):
                weights = _floats(tensor)
                if ".q_proj." in name or ".k_proj." in name:
                    # Transformers keeps the two halves of each rotated pair apart; llama.cpp keeps them side by side.
                    halves = weights.reshape(-1, 2, head_size // 2, *weights.shape[1:])
                    weights = halves.swapaxes(1, 2).reshape(weights.shape)
                small = weights.ndim == 1 or weights.shape[-1] % _BLOCK
                kind = gguf.GGMLQuantizationType.F32 if small else gguf.GGMLQuantizationType.Q8_0
                writer.add_tensor(known, gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    tokenizer = _json(folder / "tokenizer.json")
    tokens = [(f"[PAD{number}]", gguf.TokenType.UNUSED) for number in range(config["vocab_size"])]
    for text, number in tokenizer["model"]["vocab"].items():
        tokens[number] = text, gguf.TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = (
            added["content"],
            gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED,
        )
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer(tokenizer))
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def _floats(tensor: LocalTensor) -> Any:
    data = tensor.mmap_bytes()
    if tensor.dtype == "BF16":
        return (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32).reshape(tensor.shape)
    if tensor.dtype not in ("F16", "F32"):
        raise PlanrayError("unknown_model", f"its weights are {tensor.dtype}; name a GGUF file or repository")
    return data.view(np.float16 if tensor.dtype == "F16" else np.float32).astype(np.float32).reshape(tensor.shape)


def _pre_tokenizer(tokenizer: dict[str, Any]) -> str:
    first = tokenizer.get("pre_tokenizer") or {}
    return _PRE_TOKENIZERS.get(tuple(part.get("type") for part in first.get("pretokenizers", [first])), "")


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    return config.get("rope_parameters") or config


def _json(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise PlanrayError("unknown_model", f"it has neither a GGUF file nor {path.name}")
    content: dict[str, Any] = json.loads(path.read_bytes())
    return content
