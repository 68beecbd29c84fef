#!/usr/bin/env python3
"""transformers loads an export and computes the trained model's logits; and our formats are as
docs/checkpoint-formats.md says."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import numpy
import torch
import transformers
from checkpoint_reader import metadata, read_checkpoint
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM

STEPS, BATCH, LENGTH, VOCABULARY = 2, 4, 32, 101
ADAMW = {"lr": 0.02, "eps": 0.01, "weight_decay": 0}
TOLERANCE = 2e-4

SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "initializer_range": 0.2,
    "rope_theta": 500.0,
}
LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 24,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
LONGROPE = {"type": "longrope", "short_factor": [1.0, 1.1, 1.2, 1.3], "long_factor": [1.5, 2.0, 4.0, 8.0]}
UNBALANCED = {"router_aux_loss_coef": 0.0}  # transformers counts that loss otherwise
MODELS = [
    ("llama", {"rope_scaling": LLAMA3_SCALING, "tie_word_embeddings": True}),
    ("llama", {"rope_scaling": {"rope_type": "linear", "factor": 4.0}, "attention_bias": True}),
    ("mistral", {"sliding_window": 8}),
    ("qwen2", {}),
    ("granite", {"attention_multiplier": 0.2, "residual_multiplier": 0.5, "logits_scaling": 2.0}),
    ("qwen2", {"rope_scaling": YARN}),
    ("llama", {"rope_scaling": YARN | {"beta_fast": 2.0, "beta_slow": 0.25, "attention_factor": 0.9}}),
    ("phi3", {"rope_scaling": LONGROPE, "original_max_position_embeddings": 16, "sliding_window": 8, "pad_token_id": 0}),
    ("mixtral", {"num_local_experts": 4, "sliding_window": 8} | UNBALANCED),
    ("qwen3_moe", {"num_experts": 6, "num_experts_per_tok": 3, "moe_intermediate_size": 8, "mlp_only_layers": [0]} | UNBALANCED),
    ("granitemoe", {"num_local_experts": 4, "residual_multiplier": 0.5, "attention_multiplier": 0.2} | UNBALANCED),
]

INI = f"""
[run]
device = cpu
[model]
weights = model
[data]
path = corpus.bin
shuffle = false
[train]
steps = {STEPS}
seq_len = {LENGTH}
global_batch = {BATCH}
micro_batch = 1
[optimizer]
schedule = constant
lr = {ADAMW["lr"]}
eps = {ADAMW["eps"]}
weight_decay = 0
clip = 0
[parallel.tp]
size = 2
[parallel.pp]
size = 2
"""


def write_run(folder):
    """Writes data and run.ini. Returns the samples."""
    tokens = torch.randint(VOCABULARY, (STEPS * BATCH * LENGTH + 1,))
    header = numpy.zeros(256, "<i4")
    header[:3] = 20240520, 1, len(tokens)
    (folder / "corpus.bin").write_bytes(header.tobytes() + tokens.numpy().astype("<u2").tobytes())
    (folder / "run.ini").write_text(INI)
    return tokens.unfold(0, LENGTH + 1, LENGTH)


def prepare(folder, family, changes, original_names=True):
    """Writes a model too. Returns that and the samples."""
    config = AutoConfig.for_model(family, **json.loads(json.dumps(SHAPE | changes)))
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    model.save_pretrained(folder / "model", save_original_format=original_names)
    return model, write_run(folder)


def ctrain(folder, command, *settings):
    words = [word for setting in settings for word in ("--set", setting)]
    line = [os.environ["CTRAIN"], command, "-c", "run.ini", *words]
    result = subprocess.run(line, cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


def mean_loss(model, samples):
    logits = model(samples[:, :-1]).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), samples[:, 1:].flatten())


def train(model, samples):
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), **ADAMW)
    for batch in samples.split(BATCH):
        optimizer.zero_grad()
        mean_loss(model, batch).backward()
        optimizer.step()


def load(folder, without=()):
    """As a version of transformers would that does not know the keys in `without`."""
    config = json.loads((folder / "config.json").read_text())
    known = AutoConfig.for_model(**{k: v for k, v in config.items() if k not in without})
    model, report = AutoModelForCausalLM.from_pretrained(
        folder,
        config=known if without else None,
        attn_implementation="eager",
        output_loading_info=True,
    )
    assert not any(report.values()), report
    return model


def check_export(folder, family, changes, original_names=True):
    """Without `original_names`, the experts are stacked as they are in transformers' memory."""
    model, samples = prepare(folder, family, changes, original_names)
    ctrain(folder, "train", "checkpoint.export=hf", "checkpoint.shard_size=30KB")
    ctrain(folder, "eval")
    export = folder / "out/export"
    assert (export / "model.safetensors.index.json").exists()
    train(model, samples)

    def distance(other):
        return (other(samples[:, :-1]).logits - model(samples[:, :-1]).logits).abs().max().item()

    exported = load(export)
    assert distance(exported) < TOLERANCE, distance(exported)
    assert distance(load(export, without={"rope_parameters"})) < TOLERANCE
    plain_rope = load(export, without={"rope_parameters", "rope_scaling", "rope_theta"})
    assert distance(plain_rope) > 100 * TOLERANCE, "the check could not see wrong RoPE settings"
    ours = json.loads((folder / "out/metrics.jsonl").read_text().splitlines()[-1])["val_loss"]
    assert abs(mean_loss(exported, samples).item() - ours) < 1e-5
    print(f"{family}: logits within {distance(exported):.1e} in {transformers.__version__}")


def check_shard_metadata(checkpoint, expected):
    """Undoes the flat format as FSDP would, without the table of pieces."""
    for first in checkpoint.glob("part-*-shard-00000.safetensors"):
        paths = sorted(checkpoint.glob(first.name.replace("shard-00000", "shard-*")))
        tables = [json.loads(metadata(path)["ctrain"]) for path in paths]
        assert [table["shard"] for table in tables] == [[i, 3] for i in range(3)]
        for index, unit in enumerate(tables[0]["units"]):
            shards = [load_file(path)[f"{unit['name']}/exp_avg"] for path in paths]
            assert len({len(shard) for shard in shards}) == 1
            padding = sum(table["units"][index]["padding"] for table in tables)
            boxes = []
            for parameter in unit["parameters"]:
                whole = expected[parameter["name"], "exp_avg"]
                box = whole.view(len(whole), -1).narrow(0, *parameter["rows"])
                boxes.append(box.narrow(1, *parameter["columns"]).flatten())
            assert torch.equal(torch.cat(shards), torch.cat([*boxes, torch.zeros(padding)]))


def check_formats(folder):
    prepare(folder, *MODELS[0])

    def saved(name, *settings):
        layout = ["parallel.pp.size=1", "parallel.dp.size=3", "parallel.dp.zero=1"]
        ctrain(folder, "train", f"run.output={name}", *layout, *settings)
        return folder / name / f"checkpoints/step-{STEPS}"

    whole = saved("hf", "checkpoint.format=hf")
    expected, parameters = read_checkpoint(whole), dict(load(whole).named_parameters())
    assert len(expected) == 3 * len(parameters)
    assert all(torch.equal(expected[name, "weight"], parameters[name]) for name in parameters)

    flat = saved("flat", "checkpoint.format=flat")
    for checkpoint in (saved("rank"), saved("layer", "checkpoint.files=layer"), flat):
        got = read_checkpoint(checkpoint)
        assert got.keys() == expected.keys()
        assert all(torch.equal(got[key], expected[key]) for key in got), checkpoint
    check_shard_metadata(flat, expected)
    print("sharded, flat and hf read as documented")


def main():
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        for family, changes in MODELS:
            check_export(Path(tempfile.mkdtemp(dir=scratch)), family, changes)
            if "router_aux_loss_coef" in changes:
                check_export(Path(tempfile.mkdtemp(dir=scratch)), family, changes, original_names=False)
        check_formats(Path(tempfile.mkdtemp(dir=scratch)))


if __name__ == "__main__":
    main()
