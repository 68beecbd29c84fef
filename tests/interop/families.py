#!/usr/bin/env python3
"""The recent families and the multimodal releases, beside transformers and PEFT. An export loads as
the original class and has the logits of the same training; an adapter goes both ways; and
`generate` says what transformers does."""

import json
import os
import subprocess
import tempfile
import warnings
from pathlib import Path

import export
import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

SHAPE = export.SHAPE | {"head_dim": 8, "pad_token_id": None, "bos_token_id": 1, "eos_token_id": 2}
GEMMA = {"sliding_window": 8, "sliding_window_pattern": 2, "query_pre_attn_scalar": 12, "rope_local_base_freq": 50.0}
GEMMA |= {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}
QWEN = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 12,
    "rms_norm_eps": 0.01,
    "rope_parameters": {"rope_type": "default", "partial_rotary_factor": 0.5, "mrope_section": [1, 1, 0]},
}
QWEN_EXPERTS = QWEN | export.UNBALANCED | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
QWEN_EXPERTS |= {"shared_expert_intermediate_size": 16}
QWEN_VISION = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "patch_size": 2, "out_hidden_size": 32}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 8, "patch_size": 2}
TRICKY_YARN = export.YARN | {"mscale": 2.0, "mscale_all_dim": 0.5, "truncate": False, "beta_fast": 2.0}

# The text model, its keys, and any wrapper with its own.
MODELS = [
    ("smollm3", {"no_rope_layer_interval": 2, "use_sliding_window": True, "sliding_window": 8, "rope_scaling": TRICKY_YARN}),
    ("phi3", {"partial_rotary_factor": 0.5, "tie_word_embeddings": True}),
    ("gemma3_text", GEMMA),
    ("qwen3_5_text", QWEN | {"rope_parameters": QWEN["rope_parameters"] | export.YARN}),
    ("qwen3_5_moe_text", QWEN_EXPERTS),
    ("gemma3_text", GEMMA, "gemma3", {"vision_config": VISION, "mm_tokens_per_image": 4}),
    ("mistral", {}, "mistral3", {"vision_config": VISION | {"model_type": "pixtral", "head_dim": 8}, "tie_word_embeddings": False}),
    ("qwen3_5_text", QWEN | {"tie_word_embeddings": True}, "qwen3_5", {"vision_config": QWEN_VISION, "tie_word_embeddings": True}),
    ("qwen3_5_moe_text", QWEN_EXPERTS, "qwen3_5_moe", {"vision_config": QWEN_VISION}),
]


def build(family, changes, wrapper=None, outer=None):
    config = AutoConfig.for_model(family, **json.loads(json.dumps(SHAPE | changes)))
    if wrapper:
        config = AutoConfig.for_model(wrapper, text_config=config.to_dict(), **json.loads(json.dumps(outer)))
    model = (AutoModelForImageTextToText if wrapper else AutoModelForCausalLM).from_config(config, attn_implementation="eager")
    for name, parameter in model.named_parameters():
        mean = parameter.mean().item() if "norm" in name else -3.0 if "A_log" in name else 0.0
        torch.nn.init.normal_(parameter, mean, 0.5 if "conv1d" in name else 0.1)
    return model


def load_like(model, folder):
    assert json.loads((folder / "config.json").read_text())["architectures"] == [type(model).__name__]
    loaded, report = type(model).from_pretrained(folder, attn_implementation="eager", output_loading_info=True)
    assert not any(report.values()), report
    return loaded


def run(folder, *words):
    result = subprocess.run([os.environ["CTRAIN"], *words], cwd=folder, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def distance(first, second, samples):
    return (first(samples[:, :-1]).logits - second(samples[:, :-1]).logits).abs().max().item()


def last_loss(folder, output):
    return json.loads((folder / output / "metrics.jsonl").read_text().splitlines()[-1])["val_loss"]


def check_export(folder, model, samples):
    export.ctrain(folder, "train", "checkpoint.export=hf")
    export.ctrain(folder, "eval")
    exported, trained = load_like(model, folder / "out/export"), load_like(model, folder / "model")
    assert distance(exported, trained, samples) > 100 * export.TOLERANCE
    export.train(trained, samples)
    assert distance(exported, trained, samples) < export.TOLERANCE, distance(exported, trained, samples)
    assert abs(export.mean_loss(exported, samples).item() - last_loss(folder, "out")) < 1e-5
    before, after = (load_file(folder / name / "model.safetensors") for name in ("model", "out/export"))
    others = [name for name in before if "vis" in name or "projector" in name]
    assert bool(others) == hasattr(model.config, "vision_config")
    assert all(torch.equal(before[name], after[name]) for name in others)
    assert {name for name in before if "experts." not in name} == {name for name in after if "experts." not in name}
    return distance(exported, trained, samples)


def check_merges(folder, name, model, theirs, samples):
    theirs.save_pretrained(folder / name)
    run(folder, "export", name, f"{name}-merged", "--model", "model", "--dtype", "fp32")
    assert distance(load_like(model, folder / f"{name}-merged"), theirs, samples) < export.TOLERANCE


def check_adapters(folder, model, samples):
    export.ctrain(folder, "train", "run.output=lora", "adapter.rank=4", "checkpoint.export=peft,hf", "optimizer.lr=0.2")
    merged = load_like(model, folder / "lora/export-hf")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Found missing adapter keys")
        adapted = PeftModel.from_pretrained(load_like(model, folder / "model"), folder / "lora/export")
    assert distance(merged, model, samples) > 100 * export.TOLERANCE
    assert distance(merged, adapted, samples) < export.TOLERANCE, distance(merged, adapted, samples)

    pattern = r"model\.(language_model\.)?layers\..*(qkv|qkv_proj|q_proj|gate_up_proj|out_proj|expert_gate)"
    theirs = get_peft_model(load_like(model, folder / "model"), LoraConfig(r=3, target_modules=pattern, init_lora_weights=False))
    check_merges(folder, "theirs", model, theirs, samples)


def check_generation(folder, model):
    """With no tokenizer, a byte is a token."""
    prompt = b"ABC, 123"
    expected = model.generate(torch.tensor([list(prompt)]), max_new_tokens=12, do_sample=False, eos_token_id=None)
    said = run(folder, "generate", "model", "--prompt", prompt, "--max-tokens", "12", "--temperature", "0")
    assert said == bytes(expected[0].tolist()) + b"\n"


def check_more_adapters(folder, model, samples):
    """For Qwen3.5: parts of a delta layer that train whole, and an adapter from the text-only class."""
    export.ctrain(folder, "train", "run.output=whole", "adapter.train=conv1d,in_proj_qkv", "checkpoint.export=peft,hf")
    adapted = PeftModel.from_pretrained(load_like(model, folder / "model"), folder / "whole/export")
    assert distance(load_like(model, folder / "whole/export-hf"), adapted, samples) < export.TOLERANCE

    text_only = AutoModelForCausalLM.from_pretrained(folder / "model", attn_implementation="eager")
    theirs = get_peft_model(text_only, LoraConfig(target_modules=r"model\.layers\.0\..*_qkv", init_lora_weights=False))
    check_merges(folder, "text", model, theirs, samples)


def check_pickle(folder, model):
    (folder / "pickled").mkdir()
    model.config.save_pretrained(folder / "pickled")
    torch.save(model.state_dict(), folder / "pickled/pytorch_model.bin")
    words = ("--prompt", "A", "--max-tokens", "8", "--temperature", "0")
    assert run(folder, "generate", "pickled", *words) == run(folder, "generate", "model", *words)


def check_defaults(folder, family):
    """transformers checks the type of each key that ctrain fills in."""
    (folder / "fresh.ini").write_text(f"[run]\noutput = fresh\n[train]\nseq_len = 8\nglobal_batch = 1\n[model]\nmodel_type = {family}\n")
    keys = {key: SHAPE[key] for key in ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads")}
    keys |= {"num_key_value_heads": 2, "num_experts": 8} if "moe" in family else {"num_key_value_heads": 2, "intermediate_size": 8}
    run(folder, "seed", "-c", "fresh.ini", *(word for key in keys for word in ("--set", f"model.{key}={keys[key]}")))
    (config,) = (folder / "fresh").rglob("config.json")
    assert AutoConfig.from_pretrained(config.parent).model_type == family


def main():
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    for description in MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            folder, model = Path(scratch), build(*description).eval()
            model.save_pretrained(folder / "model")
            samples = export.write_run(folder)
            within = check_export(folder, model, samples)
            check_adapters(folder, model, samples)
            check_generation(folder, model)
            check_pickle(folder, model)
            check_defaults(folder, description[0])
            if model.config.model_type == "qwen3_5":
                check_more_adapters(folder, model, samples)
            print(f"{type(model).__name__}: logits within {within:.1e} in {transformers.__version__}", flush=True)


if __name__ == "__main__":
    main()
