#!/usr/bin/env python3
"""Files that the real torch.save wrote load to the same values, and nothing in them is executed."""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import LlamaConfig, LlamaForCausalLM, MixtralConfig, MixtralForCausalLM

CONFIG = LlamaConfig(
    vocab_size=96,
    hidden_size=32,
    intermediate_size=48,
    num_hidden_layers=4,
    num_attention_heads=8,
    num_key_value_heads=4,
    tie_word_embeddings=False,
)

PICOTRON_NAMES = {
    "model.embed_tokens": "embedding",
    "model.layers": "decoder_layers",
    "model.norm": "final_norm",
    "lm_head": "final_proj",
    "self_attn": "attention",
    "o_proj": "out_proj",
}


class MakesFolder:
    """Python's own unpickler would create the folder."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def new_folder():
    folder = Path(tempfile.mkdtemp(dir="."))
    CONFIG.save_pretrained(folder)
    return folder


def ctrain(*arguments):
    command = [os.environ["CTRAIN"], *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def convert(source):
    out = Path(tempfile.mkdtemp(dir=".")) / "out"
    folder = source if source.is_dir() else source.parent
    arguments = ["--format", "hf", "--dtype", "fp32", "--model", folder]
    return ctrain("reshard", source, out, *arguments), out


def expect_equal(path, tensors):
    got = load_file(path)
    assert got.keys() == tensors.keys(), got.keys() ^ tensors.keys()
    for name, tensor in tensors.items():
        assert torch.equal(got[name], tensor.float()), f"{path}: {name} differs"


def expect_loads(label, source, tensors):
    result, out = convert(source)
    assert result.returncode == 0, f"{label}: {result.stderr}"
    expect_equal(out / "model.safetensors", tensors)
    print(f"{label}: the same values")
    return out


def expect_refused(label, source, words):
    result, _ = convert(source)
    assert result.returncode == 2 and words in result.stderr, f"{label}: {result.stderr}"
    print(f"{label}: refused")


def saved(value, name="pytorch_model.bin", **options):
    path = new_folder() / name
    torch.save(value, path, **options)
    return path


def as_views(weights):
    """The same values: transposed in memory, then all within one storage, with gaps."""
    transposed = {name: tensor.t().contiguous().t() for name, tensor in weights.items()}
    storage = torch.zeros(2 * sum(tensor.numel() for tensor in weights.values()) + 5)
    strided, start = {}, 5
    for name, tensor in weights.items():
        end = start + 2 * tensor.numel()
        strided[name] = storage[start:end:2].view(tensor.shape).copy_(tensor)
        start = end
    return transposed, strided


def check_state_dicts(model):
    weights = model.state_dict()
    for dtype in (torch.float32, torch.bfloat16, torch.float16, torch.float64):
        cast = {name: tensor.to(dtype) for name, tensor in weights.items()}
        expect_loads(str(dtype), saved(cast).parent, cast)
    for protocol in (2, 4, 5):
        folder = saved(weights, pickle_protocol=protocol).parent
        expect_loads(f"pickle protocol {protocol}", folder, weights)
    expect_loads("parameters", saved(dict(model.named_parameters())).parent, weights)
    for label, views in zip(("transposed", "strided"), as_views(weights), strict=True):
        expect_loads(label, saved(views).parent, weights)

    trap = Path("executed").resolve()
    extras = [argparse.Namespace(lr=0.1), {1, 2}, b"\xff", 1 << 80, MakesFolder(trap)]
    expect_loads("among objects", saved({"x": extras, "model": weights}, "last.pt"), weights)
    assert not trap.exists()

    torch.serialization.set_crc32_options(False)
    expect_loads("without CRCs", saved(weights).parent, weights)
    torch.serialization.set_crc32_options(True)


def check_index(weights):
    folder, names = new_folder(), list(weights)
    files = {f"pytorch_model-0000{i + 1}-of-00003.bin": names[i::3] for i in range(3)}
    for file, members in files.items():
        torch.save({name: weights[name] for name in members}, folder / file)
    weight_map = {name: file for file, members in files.items() for name in members}
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": weight_map}))
    expect_loads("three files with an index", folder, weights)
    (folder / "pytorch_model-00002-of-00003.bin").unlink()
    expect_refused("a missing file", folder, "pytorch_model-00002-of-00003.bin")


def picotron_name(name):
    for ours, theirs in PICOTRON_NAMES.items():
        name = name.replace(ours, theirs)
    return name


def picotron_slice(name, tensor, tp, tp_size):
    if tensor.dim() == 1:
        return tensor
    return tensor.chunk(tp_size, int("o_proj" in name or "down_proj" in name))[tp].clone()


def picotron_stage(name, pp_size):
    if ".layers." in name:
        return int(name.split(".")[2]) * pp_size // CONFIG.num_hidden_layers
    return 0 if "embed" in name else pp_size - 1


def check_picotron(weights, tp_size, pp_size):
    """Each rank's file has the state of a real AdamW, whose moments do not depend on the slicing."""
    folder = new_folder()
    gradients = {name: torch.randn_like(tensor) for name, tensor in weights.items()}

    def after_a_step(names, tp, size):
        parts = {n: picotron_slice(n, weights[n], tp, size).clone() for n in names}
        for name, part in parts.items():
            part.grad = picotron_slice(name, gradients[name], tp, size)
        optimizer = torch.optim.AdamW(parts.values(), lr=0, betas=(0.5, 0.75))
        optimizer.step()
        return {picotron_name(n): part for n, part in parts.items()}, optimizer.state_dict()

    for pp in range(pp_size):
        names = [name for name in weights if picotron_stage(name, pp_size) == pp]
        for tp in range(tp_size):
            model, optimizer = after_a_step(names, tp, tp_size)
            state = {"model": model, "optimizer": optimizer}
            file = (
                f"weights_tp_rank_world_size={tp}_{tp_size}_pp_rank_world_size={pp}_{pp_size}.pth"
            )
            torch.save(state | {"trained_steps": 70000, "trained_tokens": 1 << 33}, folder / file)

    out = expect_loads(f"picotron at tp={tp_size}, pp={pp_size}", folder, weights)
    states = after_a_step(weights, 0, 1)[1]["state"]
    for moment in ("exp_avg", "exp_avg_sq"):
        expected = {name: states[i][moment] for i, name in enumerate(weights)}
        expect_equal(out / f"{moment}.moments", expected)
    about = json.loads(ctrain("inspect", out, "--json").stdout)
    assert (about["step"], about["tokens"]) == (70000, 1 << 33), about


def check_refusals(model):
    weights = model.state_dict()
    legacy = saved(weights, _use_new_zipfile_serialization=False)
    expect_refused("the legacy format", legacy.parent, "legacy format")
    metaseq = {"model": {"flat_param_0": torch.zeros(9)}, "shard_metadata": {}}
    shard = saved(metaseq, "checkpoint_last-model_part-0-shard0.pt")
    expect_refused("metaseq's folder", shard.parent, "metaseq")
    expect_refused("metaseq's file, renamed", saved(metaseq, "opt.pt"), "metaseq")
    expect_refused("a whole module", saved(torch.nn.Linear(2, 2)).parent, "state_dict()")
    quantized = {name: tensor.to(torch.int8) for name, tensor in weights.items()}
    expect_refused("integers", saved(quantized).parent, "CharStorage")


def check_stacked_experts():
    """A state dict has them as transformers does in memory, which is not how it saves them."""
    shape = {key: getattr(CONFIG, key) for key in ("vocab_size", "hidden_size", "intermediate_size")}
    config = MixtralConfig(**shape, num_hidden_layers=2, num_attention_heads=8, num_local_experts=3)
    model, folder = MixtralForCausalLM(config), Path(tempfile.mkdtemp(dir="."))
    model.save_pretrained(folder)
    wanted = load_file(folder / "model.safetensors")
    (folder / "model.safetensors").rename(folder / "saved")
    assert any(tensor.dim() == 3 for tensor in model.state_dict().values())
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    expect_loads("stacked experts", folder, wanted)


def main():
    torch.manual_seed(0)
    model = LlamaForCausalLM(CONFIG)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    check_state_dicts(model)
    check_index(model.state_dict())
    for tp_size, pp_size in ((1, 1), (4, 3)):
        check_picotron(model.state_dict(), tp_size, pp_size)
    check_refusals(model)
    check_stacked_experts()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main()
