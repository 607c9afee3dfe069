"""Tiny random Llama checkpoints, written by transformers."""

import json
import shutil

import tokenizers
import torch
from safetensors.torch import load_file, save_file

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
SHAPE = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.15,
}


def byte_tokenizer():
    """A token for each byte, then <s> and </s>. It adds <s> by itself, as the template does too."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({c: n for n, c in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", None, [("<s>", 256)])
    return tokenizer


def letter_tokenizer(letters):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({c: n for n, c in enumerate(letters)}, []))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    return tokenizer


def write_checkpoint(folder, *, seed=0, tokenizer=None, shard="1GB", **shape):
    """The model has no end token, so an answer always runs to its limit."""
    from transformers import LlamaConfig, LlamaForCausalLM

    tokenizer = tokenizer or byte_tokenizer()
    torch.manual_seed(seed)
    shape = SHAPE | {"vocab_size": tokenizer.get_vocab_size()} | shape
    model = LlamaForCausalLM(LlamaConfig(**shape, bos_token_id=None, eos_token_id=None))
    for name, parameter in model.named_parameters():
        if "norm" in name:
            parameter.data.uniform_(0.5, 1.5)
    model.save_pretrained(folder, max_shard_size=shard)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"chat_template": TEMPLATE, "bos_token": "<s>", "tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return str(folder)


def blurred_copy(source, folder, noise=0.01):
    """A draft that is often right, and often not."""
    shutil.copytree(source, folder, dirs_exist_ok=True)
    torch.manual_seed(1)
    tensors = load_file(folder / "model.safetensors")
    blurred = {name: tensor + noise * torch.randn_like(tensor) for name, tensor in tensors.items()}
    save_file(blurred, folder / "model.safetensors")
    return str(folder)


def edited_copy(source, folder, file="config.json", **changes):
    shutil.copytree(source, folder, dirs_exist_ok=True)
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))
    return str(folder)
