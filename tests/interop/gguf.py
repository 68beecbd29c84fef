#!/usr/bin/env python3
"""llama.cpp runs our GGUF files, and gives our tokens, perplexity and prompts; and it stops where
the replies ended in training. SmolLM2 is left out if the Hub cannot be reached."""

import json
import math
import os
import re
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

from huggingface_hub import snapshot_download
from pipelines import make_tokenizer, read_documents, real_texts, run_ctrain
from tokenizer import RELEASES, make_release, release_template

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT, CHUNKS = 128, 4
TOLERANCE = {"fp32": 0.005, "bf16": 0.005, "fp16": 0.005, "q8_0": 0.02}
PROSE = " " + "".join(real_texts(12_000))
TEXTS = [
    PROSE,
    "Hello, world! It's 2024, and we'LL see 3.14159 or 1234567 of them.",
    "two  spaces\n\n\tand a tab \r\n   then the end  ",
    "the unmerged xqzj words; HTTPServer parseJSON(x)/\n/",
    "caf\u00e9 au lait, \u4f60\u597d\u3002\u043f\u0440\u0438\u0432\u0435\u0442 \U0001f600 \u0663\u00bd",
]
CHAT = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "What is 2 + 2?"},
    {"role": "assistant", "content": "It is 4."},
    {"role": "user", "content": "And the capital of Peru?"},
]
LESSON = {"messages": [*CHAT, {"role": "assistant", "content": "Lima."}]}

INI = f"""
[run]
device = cpu
precision = fp32
[data]
plugin = sft
cache = cache
[train]
seq_len = {CONTEXT}
global_batch = 2
micro_batch = 2
[optimizer]
lr = 0.005
warmup_steps = 0
"""
ONE_SAMPLE = "train.seq_len=256 train.global_batch=1 train.micro_batch=1"
SHAPE = "vocab_size=720 hidden_size=64 intermediate_size=96 num_hidden_layers=2 num_attention_heads=4"
SHAPE += " num_key_value_heads=2 max_position_embeddings=256 rope_theta=500 rms_norm_eps=0.01 initializer_range=0.15"
LLAMA3_ROPE = "rope_type=llama3 factor=8 low_freq_factor=1 high_freq_factor=4 original_max_position_embeddings=32"
GRANITE = "attention_multiplier=0.4 embedding_multiplier=1.5 residual_multiplier=0.5 logits_scaling=0.7"
BIASES = "attention_bias=true mlp_bias=true"
YARN = "rope_type=yarn factor=4 original_max_position_embeddings=64"
LONGROPE = "rope_type=longrope short_factor=1,1.5,2,2.5,3,3.5{0} long_factor=2,3,4,5,6,7{0}"
PHI = "model_type=phi3 partial_rotary_factor=0.75"
GEMMA = "model_type=gemma3_text head_dim=32 query_pre_attn_scalar=32 sliding_window=9 sliding_window_pattern=2 rope_local_base_freq=100"
DELTA = "full_attention_interval=2 linear_num_key_heads=2 linear_num_value_heads=6"
DELTA += " linear_key_head_dim=16 linear_value_head_dim=16 head_dim=32"
DELTA_EXPERTS = f"model_type=qwen3_5_moe_text {DELTA} num_experts=4 num_experts_per_tok=2 moe_intermediate_size=32"
# A tokenizer, a built-in or released template, the types and the model's settings.
MODELS = [
    ("llama3", "llama3", "bf16", f"tie_word_embeddings=true {LLAMA3_ROPE}"),
    ("llama2", None, "fp16", f"{BIASES} rope_type=linear factor=4"),
    ("mistral", "mistral", "bf16", "model_type=mistral sliding_window=256 head_dim=8"),
    ("tekken", "mistral", "q8_0", "model_type=mistral sliding_window=0 intermediate_size=72"),
    ("granite", "granite", "bf16", f"model_type=granite {GRANITE} {BIASES} {LLAMA3_ROPE}"),
    ("qwen", "chatml", "fp16", "model_type=qwen2 rope_type=linear factor=2"),
    ("gpt2", None, "fp32", f"model_type=qwen2 {LLAMA3_ROPE}"),
    ("smollm", "chatml", "bf16", "model_type=qwen3 head_dim=32 tie_word_embeddings=true"),
    ("mistral", "mistral", "fp32", "model_type=mixtral num_local_experts=4"),
    ("granite", "granite", "fp32", f"model_type=granitemoe num_local_experts=5 {GRANITE}"),
    ("qwen", "chatml", "fp32", "model_type=qwen3_moe num_experts=6 num_experts_per_tok=3 moe_intermediate_size=32 norm_topk_prob=true"),
    ("llama3", "llama3", "bf16 q8_0", f"model_type=smollm3 num_hidden_layers=4 {YARN} attention_factor=1.5"),
    # llama.cpp's context is 256, so the first takes the long factors and the second the short.
    ("phi3", "phi3_5", "fp16 q8_0", f"{PHI} {LONGROPE.format('')} original_max_position_embeddings=32"),
    ("phi4_mini", "phi4_mini", "bf16", f"{LONGROPE.format(',4,5')} original_max_position_embeddings=256 factor=32"),
    ("gemma3", "gemma3", "bf16", f"{GEMMA} {YARN}"),
    ("gemma3", "gemma3", "bf16 q8_0", f"{GEMMA} rope_type=linear factor=8"),
    ("qwen3_5", "qwen3_5_think", "fp16 q8_0", f"model_type=qwen3_5_text {DELTA} {YARN} partial_rotary_factor=0.5"),
    ("qwen3_5", "chatml", "fp32 q8_0", f"{DELTA_EXPERTS} shared_expert_intermediate_size=48"),
]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def ctrain(command, folder, settings, *flags):
    (folder / "run.ini").write_text(INI)
    words = [word for setting in settings.split() for word in ("--set", setting)]
    line = [os.environ["CTRAIN"], command, "-c", "run.ini", *words, *flags]
    result = subprocess.run(line, cwd=folder, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


class UnixConnection(HTTPConnection):
    def connect(self):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(self.host)


@contextmanager
def serving(file):
    """Yields a function that posts JSON to a llama-server of our own."""
    address = str(file.parent / "server.sock")

    def post(path, **body):
        connection = UnixConnection(address)
        connection.request("POST", path, json.dumps(body))
        response = connection.getresponse()
        if response.status == 503:
            raise ConnectionError("still loading")
        assert response.status == 200, response.read()
        return json.load(response)

    command = ["llama-server", "-m", file, "--host", address, "-c", "256", "-np", "1", "-t", "1", "--jinja", "--no-warmup"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=(file.parent / "server.log").open("w")) as server:
        try:
            while True:
                assert server.poll() is None, (file.parent / "server.log").read_text()[-2000:]
                try:
                    post("/tokenize", content="")
                    break
                except OSError:
                    time.sleep(0.05)
            yield post
        finally:
            server.kill()
            Path(address).unlink(missing_ok=True)


# ---- Tokens and prompts ----


def our_tokens(folder, model, texts):
    write_lines(folder / "texts.jsonl", ({"text": text} for text in texts))
    run_ctrain("tokenize", folder / "texts.jsonl", "--tokenizer", model, "-o", folder / "texts", "--eos", "none")
    return read_documents(folder / "texts")


def check_tokens(post, folder, model, texts):
    """Returns llama.cpp's tokens for the first text."""
    theirs = [post("/tokenize", content=text, add_special=True)["tokens"] for text in texts]
    for text, ours, got in zip(texts, our_tokens(folder, model, texts), theirs, strict=True):
        assert ours == got, (text[:80], ours[:40], got[:40])
    return theirs[0]


def check_prompt(post, folder, model):
    """The chat reaches the model as it did in training, with no BOS more or less."""
    write_lines(folder / "chat.jsonl", [LESSON])
    preview = ctrain("preview", folder, f"model.weights={model} data.path=chat.jsonl {ONE_SAMPLE}", "--json")
    ours = json.loads(preview)["shown"][0]["inputs"]
    prompt = post("/apply-template", messages=CHAT, chat_template_kwargs={"enable_thinking": False})["prompt"]
    theirs = post("/tokenize", content=prompt, add_special=True)["tokens"]
    assert theirs == ours[: len(theirs)] and len(ours) - len(theirs) < 10, (prompt, ours, theirs)


# ---- Perplexity ----


def chunks(tokens, bos):
    """As llama-perplexity cuts them: each starts with any BOS."""
    return [bos + tokens[start + len(bos) : start + CONTEXT] for start in range(0, CHUNKS * CONTEXT, CONTEXT)]


def our_perplexity(folder, model, changes=""):
    ctrain("eval", folder, f"run.output=eval model.weights={model} data.path=halves.jsonl {changes}")
    return math.exp(json.loads((folder / "eval/metrics.jsonl").read_text().splitlines()[-1])["val_loss"])


def their_perplexity(file):
    (file.parent / "prose.txt").write_text(PROSE)
    command = ["llama-perplexity", "-m", file, "-f", file.parent / "prose.txt", "--no-escape", "--no-warmup"]
    command += ["-c", CONTEXT, "-b", CONTEXT, "--chunks", CHUNKS, "-t", 1]
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace", check=False)
    found = re.search(r"Final estimate: PPL = ([\d.]+)", result.stdout + result.stderr)
    assert found, result.stderr[-2000:]
    return float(found[1])


def export(folder, model, dtype):
    file = folder / dtype / "model.gguf"
    run_ctrain("export", model, file, "--format", "gguf", "--dtype", dtype)
    return file


def check_model(name, folder, model, dtypes, texts, has_template):
    files = [export(folder, model, dtype) for dtype in dtypes]
    with serving(files[0]) as post:
        tokens = check_tokens(post, folder, model, texts)
        bos = post("/tokenize", content="", add_special=True)["tokens"]
        if has_template:
            check_prompt(post, folder, model)
    unscored = CONTEXT // 2 + 1
    write_lines(folder / "halves.jsonl", ({"input_ids": ids, "labels": [-100] * unscored + ids[unscored:]} for ids in chunks(tokens, bos)))
    ours = our_perplexity(folder, model)
    for dtype, file in zip(dtypes, files, strict=True):
        theirs = their_perplexity(file)
        print(f"{name}, {dtype}: perplexity {ours:.4f}, and in llama.cpp {theirs:.4f} ({theirs / ours - 1:+.3%})")
        assert abs(theirs / ours - 1) < TOLERANCE[dtype]
    return ours


# ---- The models ----


def tiny_tokenizer(family, folder):
    """Without the tokens that we refuse. Returns the special ones."""
    if family in RELEASES:
        make_release(family, [PROSE], 700, folder)
        return RELEASES[family]
    make_tokenizer("smollm" if family == "gpt2" else family, [PROSE], 700, folder)
    whole = json.loads((folder / "tokenizer.json").read_text())
    whole["added_tokens"] = [token for token in whole["added_tokens"] if token["special"]]
    if family == "gpt2":
        whole["pre_tokenizer"] = whole["pre_tokenizer"]["pretokenizers"][1]
    (folder / "tokenizer.json").write_text(json.dumps(whole))
    return [token["content"] for token in whole["added_tokens"]]


def check_tiny_model(folder, family, template, dtypes, settings):
    specials = tiny_tokenizer(family, folder / "tokenizer")
    tokens = our_tokens(folder, folder / "tokenizer", [PROSE])[0]
    # A model that has learnt the text depends on all of its weights and settings.
    write_lines(folder / "lessons.jsonl", [*({"input_ids": ids} for ids in chunks(tokens, [])), *([LESSON] if template else [])])
    sizes = SHAPE.replace("intermediate_size=96", "") if "shared_expert" in settings else SHAPE
    shape = " ".join(f"model.{setting}" for setting in f"{sizes} {settings}".split())
    if family in RELEASES and template != "chatml":
        template = release_template(template)
    data = "data.path=lessons.jsonl data.tokenizer=tokenizer" + (f" data.chat_template={template}" if template else "")
    ctrain("train", folder, f"{shape} {data} train.steps=30 train.seq_len=256 checkpoint.export=hf")
    texts = [*TEXTS, f"a{specials[1]} b {specials[2]}c{specials[0]}"]
    if family == "mistral":
        texts = [" " + text.lstrip() for text in texts]  # as the export's warning asks
    if family == "phi4_mini":
        texts[-1] = "".join(texts[-1].split())  # and here
    model = folder / "out/export"
    ours = check_model(f"{family} ({settings})", folder, model, dtypes.split(), texts, template)
    other_rope = "model.factor=3" if " factor" in settings and "longrope" not in settings else "model.rope_theta=1000"
    assert abs(our_perplexity(folder, model, other_rope) / ours - 1) > 2 * TOLERANCE[dtypes.split()[0]], "a wrong RoPE would pass"


def check_stop(folder):
    """A token that the run adds, which is not the EOS and whose text means nothing to llama.cpp, ends the replies."""
    tiny_tokenizer("smollm", folder / "tokenizer")
    write_lines(folder / "lessons.jsonl", [LESSON] * 2)
    shape = " ".join(f"model.{setting}" for setting in SHAPE.split())
    markers = "data.system_start=S: data.system_end=; data.user_start=Q: data.user_end=; data.assistant_start=A: data.assistant_end=<|eos|>"
    markers += " data.added_tokens=<|eos|>"
    ctrain("train", folder, f"{shape} data.path=lessons.jsonl data.tokenizer=tokenizer {markers} train.steps=30 checkpoint.export=gguf")
    with serving(folder / "out/export/model.gguf") as post:
        reply = post("/v1/chat/completions", messages=CHAT, temperature=0, max_tokens=30)["choices"][0]
    assert (reply["message"]["content"], reply["finish_reason"]) == ("Lima.", "stop"), reply
    print("llama.cpp stops at the token that ended the replies")


def check_released_stop(folder, name, template):
    """The release's turn ends with another token than its EOS. Both programs stop there, and print spaces as spaces."""
    tiny_tokenizer(name, folder / "tokenizer")
    answer = "It is  Lima."
    write_lines(folder / "lessons.jsonl", [{"messages": [CHAT[-1], {"role": "assistant", "content": answer}]}] * 2)
    shape = " ".join(f"model.{setting}" for setting in SHAPE.split())
    data = f"data.path=lessons.jsonl data.tokenizer=tokenizer data.chat_template={release_template(template)}"
    ctrain("train", folder, f"{shape} {data} train.steps=30 checkpoint.export=hf")
    command = [os.environ["CTRAIN"], "generate", folder / "out/export", "--chat", "--temperature", "0", "--set", "run.device=cpu"]
    ours = subprocess.run(command, input=CHAT[-1]["content"], capture_output=True, text=True, check=False)
    assert ours.stdout.strip() == answer, ours
    with serving(export(folder, folder / "out/export", "fp32")) as post:
        reply = post("/v1/chat/completions", messages=CHAT[-1:], temperature=0, max_tokens=30)["choices"][0]
    assert (reply["message"]["content"].strip(), reply["finish_reason"]) == (answer, "stop"), reply
    print(f"{name}: ctrain and llama.cpp give the reply, and stop")


def check_real_model(folder):
    try:
        model = Path(snapshot_download(REAL_MODEL, allow_patterns=["*.json", "model.safetensors"]))
    except Exception as error:  # noqa: BLE001 (its HTTP client raises many kinds)
        print(f"skipped {REAL_MODEL}: {type(error).__name__}")
        return
    check_model(REAL_MODEL, folder, model, ["bf16", "fp16", "q8_0"], TEXTS, True)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        for row in MODELS:
            check_tiny_model(Path(tempfile.mkdtemp(dir=scratch)), *row)
        check_stop(Path(tempfile.mkdtemp(dir=scratch)))
        for name, template in [("gemma3", "gemma3"), ("phi3", "phi3_5")]:
            check_released_stop(Path(tempfile.mkdtemp(dir=scratch)), name, template)
        check_real_model(Path(tempfile.mkdtemp(dir=scratch)))


if __name__ == "__main__":
    main()
