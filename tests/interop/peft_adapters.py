#!/usr/bin/env python3
"""PEFT loads our adapters and computes what we do with them, and the other way round."""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import torch
import transformers
from peft import IA3Config, LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from pipelines import make_tokenizer, real_texts
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M"
CHATS = Path(__file__).resolve().parents[2] / "examples/chats.jsonl"
STEPS, BATCH, PROMPT = 2, 2, "What is the"
ADAMW = {"lr": 0.02, "eps": 0.01, "weight_decay": 0}
TOLERANCE = 2e-4  # of logits; losses and weights get a tenth of it
SHAPE = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.1,
}
BASES = {"untied": ("llama", False), "tied": ("llama", True), "qwen2": ("qwen2", False), "qwen3": ("qwen3", True)}
EXPERTS = {
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16, "mlp_only_layers": [1]},
}
BASES |= {family: (family, False) for family in EXPERTS}
INI = f"""
[run]
device = cpu
[data]
plugin = sft
path = ../chats.jsonl
cache = ../cache
shuffle = false
[train]
steps = {STEPS}
seq_len = 256
global_batch = {BATCH}
[optimizer]
schedule = constant
lr = {ADAMW["lr"]}
eps = {ADAMW["eps"]}
weight_decay = 0
clip = 0
[checkpoint]
export = peft, hf
export_dtype = fp32
"""
ENDS, GROWN = "adapter.train=embed_tokens,lm_head", "data.added_tokens=Harbour,<|im_start|>,<|im_end|>"

OURS = [
    ("untied", ["adapter.targets=all-linear"]),
    ("qwen2", ["adapter.targets=q_proj,v_proj,up_proj", "adapter.alpha=2.5", "parallel.tp.size=2"]),
    ("qwen3", ["adapter.targets=*.layers.[02].*.k_proj,layers.1.mlp.down_proj,o_proj"]),
    ("tied", ["adapter.rslora=true", "adapter.rank=3"]),
    ("untied", [ENDS]),
    ("untied", ["adapter.train=lm_head,norm"]),
    ("tied", [ENDS]),
    ("tied", ["adapter.train=lm_head"]),
    ("qwen3", ["adapter.train=input_layernorm,q_norm,norm"]),
    ("qwen2", ["adapter.train=v_proj,layers.0.mlp"]),
    ("untied", [ENDS, GROWN]),
    ("tied", [ENDS, GROWN]),
    ("untied", ["adapter.base=nf4"]),
    ("mixtral", ["adapter.targets=all-linear"]),
    ("qwen3_moe", ["adapter.targets=all-linear"]),
]
THEIRS = [
    ("qwen2", {}),
    ("untied", {"target_modules": "all-linear", "use_rslora": True, "r": 6, "lora_alpha": 5}),
    ("untied", {"target_modules": r".*\.layers\.(?:0|2)\.\w+\.(q|down)_proj"}),
    ("untied", {"target_modules": r"^model\.layers\.[\d]{1,}\.(?:self_attn|mlp).*?(?:k_proj|up_proj)$"}),
    ("tied", {"target_modules": r"model.layers.[^\d]*?1\.[\w.]+?[qv]_proj|.*\.2\.\w+?mlp\.up_proj"}),
    ("qwen3", {"target_modules": ["k_proj", "gate_proj"], "layers_to_transform": [0, 2], "layers_pattern": "layers"}),
    ("qwen3", {"target_modules": ["k_proj", "model.layers.2.mlp.up_proj"], "layers_to_transform": 0}),
    ("tied", {"target_modules": "all-linear", "exclude_modules": ["o_proj", "layers.1.mlp.up_proj"]}),
    ("tied", {"target_modules": ["q_proj", "v_proj"], "exclude_modules": r".*\.1\..*"}),
    ("untied", {"modules_to_save": ["embed_tokens", "lm_head", "norm"]}),
    ("tied", {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
    ("untied", {"modules_to_save": ["lm_head"], "dtype": torch.bfloat16}),
]
REFUSED = [
    ("use_dora", {"use_dora": True}),
    ("rank_pattern", {"rank_pattern": {"q_proj": 2}}),
    ("alpha_pattern", {"alpha_pattern": {"q_proj": 2}}),
    ("bias", {"bias": "all"}),
    ("lora_bias", {"lora_bias": True}),
    ("pissa", {"init_lora_weights": "pissa"}),
    ("olora", {"init_lora_weights": "olora"}),
    ("embed_tokens", {"target_modules": ["q_proj", "embed_tokens"]}),
    ("lm_head", {"target_modules": ["q_proj", "lm_head"]}),
    ("lm_head in target_modules", {"target_modules": ".*(q_proj|lm_head)"}),
    ("POSIX", {"target_modules": "(?!.*mlp).*_proj"}),
    ("trainable_token_indices", {"trainable_token_indices": [1, 2]}),
    ("layer_replication", {"layer_replication": [[0, 2], [1, 3]]}),
    ("lora_dropout", {"lora_dropout": 0.05}),
]


class Run:
    """A folder with an INI file, beside the bases."""

    def __init__(self, work, base, settings=()):
        self.folder = Path(tempfile.mkdtemp(dir=work))
        self.base = str(work / base) if base in BASES else base
        self.settings = [f"model.weights={self.base if base in BASES else 'hf://' + base}", *settings]
        (self.folder / "run.ini").write_text(INI)

    def ctrain(self, *words, status=0):
        result = subprocess.run([os.environ["CTRAIN"], *map(str, words)], cwd=self.folder, capture_output=True, text=True)
        assert result.returncode == status, (words, result.returncode, result.stderr)
        return result.stderr if status else result.stdout

    def command(self, *words, status=0):
        settings = [word for setting in self.settings for word in ("--set", setting)]
        return self.ctrain(*words, "-c", "run.ini", *settings, status=status)

    def loss(self):
        self.command("eval")
        return json.loads((self.folder / "out/metrics.jsonl").read_text().splitlines()[-1])["val_loss"]

    def samples(self):
        shown = json.loads(self.command("preview", "--json", "--samples", STEPS * BATCH))["shown"]
        return [(torch.tensor([sample["inputs"]]), torch.tensor(sample["targets"])) for sample in shown]


def write_bases(work):
    (work / "chats.jsonl").write_text("".join(CHATS.read_text().splitlines(keepends=True)[: STEPS * BATCH]))
    texts = real_texts(20_000)
    for name, (family, tied) in BASES.items():
        size = make_tokenizer("llama3", texts, 400, work / name).get_vocab_size()
        config = AutoConfig.for_model(family, **SHAPE, **EXPERTS.get(name, {}), vocab_size=size, tie_word_embeddings=tied)
        model = AutoModelForCausalLM.from_config(config)
        disturb(p for p in model.parameters() if p.dim() == 1)
        model.save_pretrained(work / name)


def disturb(parameters):
    for p in parameters:
        p.data += 0.05 * torch.randn_like(p)


def load_model(source):
    model, report = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32, output_loading_info=True)
    assert not any(report.values()), report
    return model


def load_adapter(model, folder, **options):
    """PEFT only warns of a key that is missing, and says nothing of one too many."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        adapted = PeftModel.from_pretrained(model, folder, **options)
    assert not [str(warning.message) for warning in caught if "key" in str(warning.message)], caught
    stored = load_file(folder / "adapter_model.safetensors").keys()
    wanted = get_peft_model_state_dict(adapted, save_embedding_layers=False).keys()
    assert stored == wanted, stored ^ wanted
    return adapted


def round_to_nf4(model):
    """The codes are quantiles of the normal distribution, as the QLoRA paper has them."""
    above, below = (torch.special.ndtri(torch.linspace(0.9677083, 0.5, count)) for count in (9, 8))
    codes = torch.cat([above, -below[:-1]]) / above[0]
    for module in model.model.layers.modules():
        if isinstance(module, torch.nn.Linear):
            runs = module.weight.data.view(-1, 64)
            scales = runs.abs().amax(1, keepdim=True)
            runs.copy_(scales * codes[((runs / scales)[..., None] - codes).abs().argmin(-1)])


def mean_loss(model, samples):
    logits = torch.cat([model(inputs).logits[0] for inputs, _ in samples])
    return torch.nn.functional.cross_entropy(logits.double(), torch.cat([targets for _, targets in samples]))


def distance(one, other, samples):
    return (one(samples[0][0]).logits - other(samples[0][0]).logits).abs().max().item()


def check_merged(folder, adapted, samples):
    """Merges `adapted` in place."""
    ours = load_model(folder)
    assert distance(ours, adapted, samples) < TOLERANCE, distance(ours, adapted, samples)
    torch.testing.assert_close(ours.state_dict(), adapted.merge_and_unload().state_dict(), atol=TOLERANCE / 10, rtol=0)


def check_reply(run, checkpoint, model):
    tokenizer = PreTrainedTokenizerFast.from_pretrained(run.base)
    prompt = tokenizer(PROMPT, return_tensors="pt")["input_ids"]
    tokens = model.generate(input_ids=prompt, do_sample=False, max_new_tokens=4)[0]
    ours = run.ctrain("generate", checkpoint, "--prompt", PROMPT, "--temperature", 0, "-n", 4, "--set", "run.device=cpu")
    assert ours == tokenizer.decode(tokens, skip_special_tokens=True) + "\n", (ours, tokenizer.decode(tokens))


def check_ours(work, base, settings):
    run = Run(work, base, settings)
    run.command("train")
    samples, model, export = run.samples(), load_model(run.base), run.folder / "out/export"
    assert json.loads((export / "adapter_config.json").read_text())["base_model_name_or_path"] == run.base
    if GROWN in settings:
        size = len(PreTrainedTokenizerFast.from_pretrained(export))
        assert size > samples[0][0].max() >= model.config.vocab_size
        model.resize_token_embeddings(size, mean_resizing=False)
    if "adapter.base=nf4" in settings:
        round_to_nf4(model)
    before = mean_loss(model, samples).item()
    adapted = load_adapter(model, export)
    ours, theirs = run.loss(), mean_loss(adapted, samples).item()
    assert abs(ours - theirs) < TOLERANCE / 10 and ours < before - 10 * TOLERANCE, (before, ours, theirs)
    check_merged(run.folder / "out/export-hf", adapted, samples)


def write_theirs(run, dtype=torch.float32, kind=LoraConfig, **options):
    with warnings.catch_warnings(action="ignore"):
        adapted = get_peft_model(load_model(run.base), kind(task_type="CAUSAL_LM", **options))
        disturb(p for p in adapted.parameters() if p.requires_grad)
        adapted.save_pretrained(run.folder / "adapter")
    path = run.folder / "adapter/adapter_model.safetensors"
    save_file({name: tensor.to(dtype, copy=True) for name, tensor in load_file(path).items()}, path, {"format": "pt"})
    run.settings.append("adapter.weights=adapter")


@torch.enable_grad()
def train(model, samples):
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], betas=(0.9, 0.95), **ADAMW)
    for step in range(STEPS):
        optimizer.zero_grad()
        mean_loss(model, samples[step * BATCH :][:BATCH]).backward()
        optimizer.step()


def check_theirs(work, base, options):
    run = Run(work, base)
    write_theirs(run, **options)
    samples, adapted = run.samples(), load_adapter(load_model(run.base), run.folder / "adapter")
    assert distance(adapted, load_model(run.base), samples) > 100 * TOLERANCE
    assert abs(run.loss() - mean_loss(adapted, samples).item()) < TOLERANCE / 10
    check_reply(run, "adapter", adapted)
    run.ctrain("export", "adapter", "merged", "--dtype", "fp32")
    check_merged(run.folder / "merged", adapted, samples)

    run.command("train")
    adapted = load_adapter(load_model(run.base), run.folder / "adapter", is_trainable=True)
    train(adapted, samples)
    ours = load_adapter(load_model(run.base), run.folder / "out/export")
    assert distance(ours, adapted, samples) < TOLERANCE, distance(ours, adapted, samples)


def check_refused(work, base, cause, options):
    run = Run(work, base)
    write_theirs(run, **options)
    message = run.command("train", status=2)
    assert cause in message, message
    print("   ", message.strip())


def checks():
    yield from ((check_ours, *case) for case in OURS)
    yield from ((check_theirs, *case) for case in THEIRS)
    yield from ((check_refused, "qwen2", *case) for case in REFUSED)
    yield check_refused, "untied", "IA3", {"kind": IA3Config}
    for modules in (["lm_head"], ["embed_tokens", "lm_head"]):
        yield check_refused, "tied", "tie_word_embeddings", {"modules_to_save": modules}


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        work = Path(scratch)
        write_bases(work)
        for check, *case in checks():
            print(check.__name__, *case, flush=True)
            check(work, *case)
        try:
            AutoConfig.from_pretrained(REAL_MODEL)
        except OSError as error:
            print(f"the tiny models pass, but {REAL_MODEL} cannot be downloaded: {error}".splitlines()[0])
            return 77
        check_ours(work, REAL_MODEL, ["adapter.rank=16"])
    return 0


if __name__ == "__main__":
    sys.exit(main())
