"""Hugging Face models with a few thousand random weights, saved as users' folders are."""

import pytest
import torch
from harness import demo_lines
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


def save_tiny(folder, architecture, *, causal=True, seed=0, **more):
    transformers = pytest.importorskip("transformers")
    pieces = Tokenizer(models.BPE())
    pieces.pre_tokenizer, pieces.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=500, special_tokens=["<end>"], initial_alphabet=alphabet, show_progress=False
    )
    pieces.train_from_iterator(demo_lines(300), trainer)
    transformers.PreTrainedTokenizerFast(tokenizer_object=pieces, eos_token="<end>", pad_token="<end>").save_pretrained(
        folder
    )
    ids = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), 0)
    config = transformers.AutoConfig.for_model(architecture, vocab_size=pieces.get_vocab_size(), **SIZES | ids | more)
    torch.manual_seed(seed)
    (transformers.AutoModelForCausalLM if causal else transformers.AutoModel).from_config(config).save_pretrained(
        folder
    )
    return str(folder)
