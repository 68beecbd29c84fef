"""A reader of ctrain's checkpoints that follows docs/checkpoint-formats.md and uses none of ctrain.

Each function that reads tensors returns {(parameter, state): whole tensor}.
"""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file
from xxhash import xxh3_64_hexdigest

Tensors = dict[tuple[str, str], torch.Tensor]


def read_manifest(folder: Path) -> Any:
    """The manifest, after checking it and every file against their checksums."""
    text = (folder / "ctrain.json").read_bytes()
    manifest = json.loads(text)
    assert manifest["version"] == 1 and manifest["format_version"] == 1
    assert manifest["checksum"] == xxh3_64_hexdigest(text[:-20])
    for name, entry in manifest["files"].items():
        data, block = (folder / name).read_bytes(), entry["block"]
        sums = (xxh3_64_hexdigest(data[at : at + block]) for at in range(0, len(data), block))
        assert len(data) == entry["bytes"] and "".join(sums) == entry["xxh3"], name
    return manifest


def metadata(path: Path) -> dict[str, str]:
    with safe_open(path, "pt") as file:
        return dict(file.metadata())


def read_pieces(paths: list[Path]) -> Tensors:
    """The sharded and flat formats."""
    result: Tensors = {}
    for path in paths:
        stored = load_file(path)
        for piece in json.loads(metadata(path)["ctrain"])["pieces"]:
            source, (first, count) = stored[piece["tensor"]].flatten(), piece["range"]
            blank = torch.full(piece["shape"], torch.nan, dtype=source.dtype)
            whole = result.setdefault((piece["name"], piece["state"]), blank)
            index, width = torch.arange(first, first + count), piece["columns"][1]
            rows, columns = piece["rows"][0] + index // width, piece["columns"][0] + index % width
            whole.view(len(whole), -1)[rows, columns] = source[piece["offset"] :][:count]
    return result


def read_model_folder(paths: list[Path]) -> Tensors:
    """The hf format."""
    return {
        (name, metadata(path).get("state", "weight")): tensor
        for path in paths
        for name, tensor in load_file(path).items()
    }


def read_checkpoint(folder: Path) -> Tensors:
    manifest = read_manifest(folder)
    paths = [folder / n for n in manifest["files"] if n.endswith((".safetensors", ".moments"))]
    return read_model_folder(paths) if manifest["format"] == "hf" else read_pieces(paths)
