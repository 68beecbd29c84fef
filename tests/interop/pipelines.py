"""Small tokenizers with the pipelines of the model families, and helpers to compare with them."""

import json
import os
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LLAMA3 = rf"{CONTRACTIONS}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"
QWEN = LLAMA3.replace("{1,3}", "")
TEKKEN = (
    rf"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"
)

# The first of each begins a text, and the second ends one.
CHATML = ["<|endoftext|>", "<|im_end|>", "<|im_start|>"]
HEADERS = ["<|begin_of_text|>", "<|eot_id|>", "<|start_header_id|>", "<|end_header_id|>"]
ROLES = ["<|start_of_role|>", "<|end_of_text|>", "<|end_of_role|>"]
SPECIALS = {
    "smollm": CHATML,
    "llama3": HEADERS,
    "qwen": CHATML,
    "granite": ROLES,
    "tekken": ["<s>", "</s>", "[INST]", "[/INST]"],
    "prefixed": CHATML,
    "llama2": ["<s>", "</s>", "<unk>"],
    "mistral": ["<s>", "</s>", "<unk>", "[INST]", "[/INST]"],
    "crossing": ["<s>", "</s>", "<unk>"],
    "unknowns": ["<s>", "</s>", "<unk>"],
}
ODD_TOKENS = [
    AddedToken("<left>", lstrip=True, normalized=False),
    AddedToken("<right>", rstrip=True, normalized=False),
    AddedToken("<right>most", normalized=False),
    AddedToken("ing", single_word=True, normalized=False),
    AddedToken("caf\u00e9 au", normalized=True),
]


def byte_level_splitter(family: str) -> Any:
    if family == "prefixed":
        digits = pre_tokenizers.Digits(individual_digits=False)
        return pre_tokenizers.Sequence([digits, pre_tokenizers.ByteLevel(add_prefix_space=True)])
    if family == "smollm":
        first = pre_tokenizers.Digits(individual_digits=True)
    elif family == "granite":
        first = pre_tokenizers.Split(Regex(LLAMA3), "removed", invert=True)
    else:
        pattern = {"llama3": LLAMA3, "qwen": QWEN, "tekken": TEKKEN}[family]
        first = pre_tokenizers.Split(Regex(pattern), "isolated")
    last = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=family == "smollm")
    return pre_tokenizers.Sequence([first, last])


def edit_model(tokenizer: Tokenizer, words: Iterable[str], **settings: bool) -> Tokenizer:
    """Adds words that no merge leads to."""
    whole = json.loads(tokenizer.to_str())
    vocabulary = whole["model"]["vocab"]
    for word in words:
        vocabulary.setdefault(word, len(vocabulary))
    whole["model"].update(settings)
    return Tokenizer.from_str(json.dumps(whole))


def train_byte_level(family: str, texts: Sequence[str], size: int) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    if family == "qwen":
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = byte_level_splitter(family)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    whole_words = ["\u0120unmerged", "xqzj"]
    return edit_model(tokenizer, whole_words, ignore_merges=family in ("llama3", "tekken"))


def train_byte_fallback(family: str, texts: Sequence[str], size: int) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True))
    spaces = normalizers.Replace(" ", "\u2581")
    tokenizer.normalizer = spaces
    if family != "crossing":
        tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("\u2581*[^\u2581]*"), "isolated")
    trainer = trainers.BpeTrainer(
        vocab_size=size - 256, special_tokens=["<unk>"], limit_alphabet=100, show_progress=False
    )
    tokenizer.train_from_iterator((line for text in texts for line in text.splitlines()), trainer)
    if family == "llama2":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("\u2581"), spaces])
        tokenizer.pre_tokenizer = None
    else:
        scheme = "always" if family == "unknowns" else "first"
        tokenizer.normalizer = None
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace("\u2581", scheme, family == "unknowns")
    steps = [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    known_bytes = range(0xD0 if family == "unknowns" else 0x100)
    return edit_model(tokenizer, (f"<0x{byte:02X}>" for byte in known_bytes), byte_fallback=True)


def make_tokenizer(family: str, texts: Sequence[str], size: int, folder: Path) -> Tokenizer:
    specials = SPECIALS[family]
    train = train_byte_fallback if "<unk>" in specials else train_byte_level
    tokenizer = train(family, texts, size)
    tokenizer.add_special_tokens(specials)
    tokenizer.add_tokens(ODD_TOKENS)
    begin, end = specials[:2]
    if begin in ("<s>", "<|begin_of_text|>"):
        template = processors.TemplateProcessing(
            single=f"{begin} $A", special_tokens=[(begin, tokenizer.token_to_id(begin))]
        )
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), template])
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    config = {"bos_token": begin, "eos_token": end, "pad_token": end}
    (folder / "tokenizer_config.json").write_text(json.dumps(config) + "\n")
    return tokenizer


def real_texts(size: int) -> list[str]:
    """About `size` characters of prose and code, from Python's own library."""
    library = Path(os.__file__).parent
    paths = [library / "pydoc_data" / "topics.py", *sorted(library.glob("*.py"))]
    texts: list[str] = []
    for path in paths:
        text = path.read_text(encoding="utf-8")[: min(size, 400_000)]
        texts += [text[start : start + 4000] for start in range(0, len(text), 4000)]
        size -= len(text)
        if size <= 0:
            break
    return texts


def hub_tokenizer(name: str) -> Path | None:
    """The folder with a model's tokenizer files, or None if the Hub cannot be reached."""
    from huggingface_hub import hf_hub_download

    try:
        files = [hf_hub_download(name, f"tokenizer{part}.json") for part in ("", "_config")]
    except Exception as error:  # noqa: BLE001 (its HTTP client raises many kinds)
        print(f"skipped {name}: {type(error).__name__}")
        return None
    return Path(files[0]).parent


def run_ctrain(*arguments: str | Path) -> None:
    command = [os.environ.get("CTRAIN", "ctrain"), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise RuntimeError(f"{' '.join(command)}: {result.stderr}")


def read_documents(prefix: Path) -> list[list[int]]:
    index = Path(f"{prefix}.idx").read_bytes()
    tokens = np.fromfile(f"{prefix}.bin", {8: np.uint16, 4: np.int32}[index[17]])
    lengths = np.frombuffer(index, np.int32, int.from_bytes(index[18:26], "little"), 34)
    return [part.tolist() for part in np.split(tokens, np.cumsum(lengths)[:-1])]
