"""Downloads SmolLM2-135M-Instruct and writes it as GGUF to the path in the first argument."""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 - registers bfloat16 with NumPy
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

directory = Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors"]))
config, tokenizer, tokenizer_config = (
    json.loads((directory / f"{name}.json").read_bytes()) for name in ("config", "tokenizer", "tokenizer_config")
)
writer = gguf.GGUFWriter(sys.argv[1], "llama")
writer.add_context_length(config["max_position_embeddings"])
writer.add_embedding_length(config["hidden_size"])
writer.add_block_count(config["num_hidden_layers"])
writer.add_feed_forward_length(config["intermediate_size"])
writer.add_head_count(config["num_attention_heads"])
writer.add_head_count_kv(config["num_key_value_heads"])
writer.add_rope_freq_base(config["rope_theta"])
writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

vocabulary = tokenizer["model"]["vocab"]
tokens = sorted(vocabulary, key=vocabulary.get)
control_tokens = {token["content"] for token in tokenizer["added_tokens"]}
writer.add_tokenizer_model("gpt2")
writer.add_tokenizer_pre("smollm")
writer.add_token_list(tokens)
writer.add_token_types(
    [gguf.TokenType.CONTROL if token in control_tokens else gguf.TokenType.NORMAL for token in tokens]
)
writer.add_token_merges(tokenizer["model"]["merges"])
writer.add_bos_token_id(config["bos_token_id"])
writer.add_eos_token_id(config["eos_token_id"])
writer.add_add_bos_token(False)
writer.add_chat_template(tokenizer_config["chat_template"])

tensor_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
head_size = config["hidden_size"] // config["num_attention_heads"]
for name, tensor in load_file(directory / "model.safetensors").items():
    if name.endswith(("q_proj.weight", "k_proj.weight")):
        # llama.cpp rotates adjacent pairs of a head's dimensions, and Transformers rotates its two halves.
        tensor = tensor.reshape(-1, 2, head_size // 2, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
    data = tensor.astype(np.float32 if tensor.ndim == 1 else np.float16)
    writer.add_tensor(tensor_names.get_name(name, try_suffixes=(".weight",)), data)
writer.write_header_to_file()
writer.write_kv_data_to_file()
writer.write_tensors_to_file()
writer.close()
