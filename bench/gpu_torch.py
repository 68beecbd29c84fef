"""For bench/gpu: what it has PyTorch do, other than the baseline. Prints one JSON line.

gpu_torch.py gemm DEVICE
gpu_torch.py train WORKLOAD FOLDER STEPS
"""

import json
import math
import sys
import time
from pathlib import Path
from typing import Any

import torch
from gpu_runs import SHARD_HEADER_BYTES, WORKLOADS, config_path

RATE, LEAST_RATE, DECAY, BETAS, CLIP = 6e-4, 6e-5, 0.1, (0.9, 0.95), 1.0
MICRO_BATCH = 4  # transformers keeps whole fp32 logits


def time_gemm(device: str) -> dict[str, Any]:
    """For a second, after one that lets the clock settle under load."""
    gpu = device == "cuda"
    size, dtype = (8192, torch.bfloat16) if gpu else (512, torch.float32)
    a, b = torch.randn(2, size, size, dtype=dtype, device="cuda" if gpu else "cpu")
    for _ in range(2):
        start, count = time.perf_counter(), 0
        while time.perf_counter() - start < 1:
            products = [a @ b.T for _ in range(10)]
            count += len(products)
            products[-1][0, 0].item()
        seconds = time.perf_counter() - start
    about = f"{torch.cuda.get_device_name() if gpu else 'the CPU'}, PyTorch {torch.__version__}"
    if gpu:
        about += f", cuDNN {torch.backends.cudnn.version()}"
    return {"tflops": 2 * size**3 * count / seconds / 1e12, "about": about}


def rate_at(step: int, warm_up: int, steps: int) -> float:
    if step <= warm_up:
        return RATE * step / warm_up
    progress = (step - warm_up) / (steps - warm_up)
    return LEAST_RATE + (RATE - LEAST_RATE) * (1 + math.cos(math.pi * progress)) / 2


def accumulate(model: Any, samples: torch.Tensor) -> float:
    """Adds the gradient of the samples' mean loss, in bf16 over fp32 weights on a GPU."""
    total = 0.0
    for part in samples.split(MICRO_BATCH):
        with torch.autocast(part.device.type, torch.bfloat16, enabled=part.is_cuda):
            logits = model(part[:, :-1], use_cache=False).logits.flatten(0, 1)
        loss = torch.nn.functional.cross_entropy(logits.float(), part[:, 1:].flatten())
        (loss * len(part) / len(samples)).backward()
        total += loss.item() * len(part) / len(samples)
    return total


def train(workload: str, folder: Path, steps: int) -> dict[str, Any]:
    """Trains on FOLDER/text.bin. Returns the losses, and ctrain's settings for the same run."""
    import transformers  # only this experiment needs it

    seq_len, batch, _ = WORKLOADS[workload]
    device, warm_up = "cuda" if torch.cuda.is_available() else "cpu", steps // 10
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(config_path(workload).parent)
    model = transformers.AutoModelForCausalLM.from_config(config).float()
    weights, output = folder / f"{workload}-start", folder / f"{workload}-PyTorch"
    model.save_pretrained(weights)
    model.to(device)
    stored = bytearray((folder / "text.bin").read_bytes()[SHARD_HEADER_BYTES:])
    tokens = torch.frombuffer(stored, dtype=torch.int32).to(device).long()
    samples = tokens.unfold(0, seq_len + 1, seq_len)
    groups = [
        {"params": [p for p in model.parameters() if p.dim() == dimensions], "weight_decay": decay}
        for dimensions, decay in ((2, DECAY), (1, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups, betas=BETAS)

    lines = []
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        loss = accumulate(model, samples[(step - 1) * batch : step * batch])
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP).item()
        for group in optimizer.param_groups:
            group["lr"] = rate_at(step, warm_up, steps)
        optimizer.step()
        lines.append({"step": step, "loss": loss, "grad_norm": norm, "tokens": step * batch * seq_len})
    output.mkdir(exist_ok=True)
    (output / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    settings = {
        "model.weights": weights,
        "data.path": folder / "text.bin",
        "data.shuffle": "false",
        "train.steps": steps,
        "train.global_batch": batch,
        "optimizer.schedule": "cosine",
        "optimizer.lr": RATE,
        "optimizer.min_lr": LEAST_RATE,
        "optimizer.warmup_steps": warm_up,
        "optimizer.weight_decay": DECAY,
        "optimizer.beta1": BETAS[0],
        "optimizer.beta2": BETAS[1],
        "optimizer.clip": CLIP,
    }
    return {
        "losses": [line["loss"] for line in lines],
        "settings": {key: str(value) for key, value in settings.items()},
    }


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["gemm", device_name]:
            print(json.dumps(time_gemm(device_name)))
        case ["train", name, place, count]:
            print(json.dumps(train(name, Path(place), int(count))))
        case _:
            sys.exit(__doc__)
