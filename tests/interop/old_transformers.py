#!/usr/bin/env python3
"""An export of a model that today's transformers made computes the same logits in transformers 4,
which knows other names for the RoPE settings.

With arguments, this is the part that runs under the old version.
"""

import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import export
import torch
import transformers

VERSION = "4.46.3"
# That version lacks qwen3_moe, and its YaRN ignores original_max_position_embeddings.
MODELS = [model for model in export.MODELS if model[0] != "qwen3_moe" and "yarn" not in str(model[1])]


def compare(folders):
    assert transformers.__version__ == VERSION
    for folder in map(Path, folders):
        inputs, expected = torch.load(folder / "expected.pt", weights_only=True)
        model = export.load(folder / "out/export")
        distance = (model(inputs).logits - expected).abs().max().item()
        assert distance < export.TOLERANCE, (folder, distance)
        print(f"{model.config.model_type}: logits within {distance:.1e} in {VERSION}")


def main():
    torch.manual_seed(0)
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(tempfile.mkdtemp(dir=scratch)) for _ in MODELS]
        for folder, (family, changes) in zip(folders, MODELS, strict=True):
            model, samples = export.prepare(folder, family, changes)
            export.ctrain(folder, "train", "checkpoint.export=hf")
            export.train(model, samples)
            inputs = samples[:, :-1]
            torch.save((inputs, model(inputs).logits.detach()), folder / "expected.pt")

        venv.create(f"{scratch}/old", system_site_packages=True, symlinks=True)
        python = f"{scratch}/old/bin/python"
        install = ["-m", "pip", "install", "-q", "--no-compile", f"transformers=={VERSION}"]
        subprocess.run([python, *install], check=True)
        own_cache = os.environ | {"HF_HOME": f"{scratch}/cache"}
        subprocess.run([python, __file__, *folders], check=True, env=own_cache)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        compare(sys.argv[1:])
    else:
        main()
