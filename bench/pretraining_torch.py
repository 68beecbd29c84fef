"""For pretraining.py: trains FOLDER/start on FOLDER/tokens.bin with transformers. Prints one JSON line.

pretraining_torch.py FOLDER WAY STEPS BATCH MICRO_BATCH SEQ_LEN

WAY is how to compute any experts.
"""

import json
import sys
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

HEADER_BYTES = 1024


def main() -> None:
    folder, way = Path(sys.argv[1]), sys.argv[2]
    steps, batch, micro_batch, seq_len = map(int, sys.argv[3:])
    model = AutoModelForCausalLM.from_pretrained(folder / "start", dtype=torch.float32, experts_implementation=way).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, betas=(0.9, 0.95), weight_decay=0, fused=True)
    tokens = torch.frombuffer(bytearray((folder / "tokens.bin").read_bytes()[HEADER_BYTES:]), dtype=torch.int16).long()
    lines = []
    for samples in tokens.unfold(0, seq_len + 1, seq_len).split(batch)[:steps]:
        start, total = time.perf_counter(), 0.0
        for part in samples.split(micro_batch):
            logits = model(part[:, :-1], use_cache=False).logits
            loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), part[:, 1:].flatten()) * len(part) / batch
            loss.backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        lines.append({"loss": total, "tokens_per_s": batch * seq_len / (time.perf_counter() - start)})
    print(json.dumps(lines))


if __name__ == "__main__":
    main()
