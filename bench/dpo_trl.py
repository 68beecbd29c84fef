#!/usr/bin/env python3
"""The baseline of bench/dpo: TRL's DPOTrainer on the CPU, over a file's pairs in their order.

It has fp32, sdpa attention, fused AdamW and no recomputation. It prints a JSON list, with TRL's log
of each step and the step's seconds.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, TrainerCallback
from trl import DPOConfig, DPOTrainer


class Recorder(TrainerCallback):
    def __init__(self) -> None:
        self.steps: list[dict[str, float]] = []
        self.began = time.perf_counter()

    def on_log(self, *unused: object, logs: dict[str, float], **others: object) -> None:
        now = time.perf_counter()
        if "loss" in logs:
            self.steps.append({**logs, "seconds": now - self.began})
        self.began = now


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("pairs", type=Path, help="JSON Lines")
    parser.add_argument("--lr", type=float, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--batch", type=int, required=True, help="pairs in a step")
    parser.add_argument("--micro-batch", type=int, required=True, help="pairs that are padded together")
    parser.add_argument("--config", type=json.loads, default={}, help="more of DPOConfig's fields, in JSON")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    policy, reference = (
        AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32, attn_implementation="sdpa") for _ in range(2)
    )
    recorder = Recorder()
    with tempfile.TemporaryDirectory() as output:
        config = DPOConfig(
            output,
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            max_steps=arguments.steps,
            per_device_train_batch_size=arguments.micro_batch,
            gradient_accumulation_steps=arguments.batch // arguments.micro_batch,
            train_sampling_strategy="sequential",
            optim="adamw_torch_fused",
            learning_rate=arguments.lr,
            lr_scheduler_type="constant",
            adam_beta2=0.95,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            **arguments.config,
        )
        pairs = Dataset.from_list([json.loads(line) for line in arguments.pairs.read_text().splitlines()])
        # AutoTokenizer would swap tokenizer.json's pipeline for its own class's.
        tokenizer = PreTrainedTokenizerFast.from_pretrained(arguments.model)
        DPOTrainer(policy, reference, config, train_dataset=pairs, processing_class=tokenizer, callbacks=[recorder]).train()
    print(json.dumps(recorder.steps))


if __name__ == "__main__":
    main()
