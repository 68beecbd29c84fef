#!/usr/bin/env python3
"""`ctrain tokenize` gives the tokens that Hugging Face's tokenizers gives.

Arguments, if any, are folders with further tokenizers to compare.
"""

import json
import random
import sys
import tempfile
import unicodedata
from importlib.metadata import distribution
from pathlib import Path

from pipelines import (
    CHATML,
    CONTRACTIONS,
    LEAD,
    LOWER,
    ODD_TOKENS,
    SPACES,
    SPECIALS,
    UPPER,
    hub_tokenizer,
    make_tokenizer,
    read_documents,
    real_texts,
    run_ctrain,
    train_byte_fallback,
)
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

QWEN35 = rf"{CONTRACTIONS}|{LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{SPACES}"
O200K = rf"{LEAD}{UPPER}*{LOWER}+{CONTRACTIONS}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTIONS}?"
O200K += rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"
PHI_ROLES = ["<|end|>", "<|system|>", "<|user|>", "<|assistant|>"]
# The special tokens of pipelines that belong with a release's chat template. The first is the EOS.
RELEASES = {
    "gemma3": ["<eos>", "<bos>", "<unk>", "<start_of_turn>", "<end_of_turn>"],
    "phi3": ["<|endoftext|>", "<s>", "<unk>", "</s>", *PHI_ROLES],
    "phi4_mini": ["<|endoftext|>", *PHI_ROLES],
    "qwen3_5": CHATML,
}

HUB_MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
POINTS = [*range(0xD800), *range(0xE000, 0x33500), *range(0xE0000, 0xE0200), 0xF0000, 0x10FFFF]
MARKS = [chr(point) for point in POINTS if unicodedata.combining(chr(point))]
FRAGMENTS = [
    *" \t\n\r\v\f\x00\x1c\x85\xa0\u180e\u2003\u2028\u200d\u2581\u3000\ufeff\u017f_.,/'",
    *["  ", "    ", "\r\n", "\n\n", "'s", "'S", "'LL", "'\u017f", "the", " the", "The", "HTTPServer"],
    *["1", "2024", "3.14159", " unmerged", "xqzj", "cafe\u0301 au", "<|", "|>", "<righ", "<0x41>"],
    *(token.content for token in ODD_TOKENS),
    *sorted({special for specials in (SPECIALS | RELEASES).values() for special in specials}),
]
SCRIPTS = [
    range(0x20, 0x7F),
    range(0xA0, 0x250),
    range(0x370, 0x700),
    range(0x900, 0xF00),
    range(0x1100, 0x1200),
    range(0x1E00, 0x2200),
    range(0x3040, 0x3100),
    range(0x4E00, 0x4F00),
    range(0xAC00, 0xAD00),
    range(0x1F300, 0x1FB00),
]


def train_on_pattern(split: pre_tokenizers.Split, texts: list[str], size: int) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, spell])
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(vocab_size=size, initial_alphabet=spell.alphabet(), show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


def train_gemma(texts: list[str], size: int) -> Tokenizer:
    """Runs of newlines and of spaces are added tokens too."""
    tokenizer = train_byte_fallback("llama2", texts, size)
    tokenizer.normalizer = normalizers.Replace(" ", "\u2581")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.decoder = decoders.Sequence([decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.add_tokens([AddedToken(run, normalized=False) for run in ("\n", "\n\n", "\u2581\u2581")])
    return tokenizer


def make_release(name: str, texts: list[str], size: int, folder: Path) -> None:
    if name == "gemma3":
        tokenizer = train_gemma(texts, size)
    elif name == "phi3":
        tokenizer = train_byte_fallback("llama2", texts, size)
    elif name == "phi4_mini":
        tokenizer = train_on_pattern(pre_tokenizers.Split(Regex(O200K), "removed", invert=True), texts, size)
    else:
        tokenizer = train_on_pattern(pre_tokenizers.Split(Regex(QWEN35), "isolated"), texts, size)
        tokenizer.normalizer = normalizers.NFC()
    specials = RELEASES[name]
    tokenizer.add_special_tokens([AddedToken(text, rstrip=text in ("</s>", *PHI_ROLES), normalized=False) for text in specials])
    config = {"eos_token": specials[0]}
    if name == "gemma3":
        config["bos_token"] = "<bos>"
        bos = ("<bos>", tokenizer.token_to_id("<bos>"))
        tokenizer.post_processor = processors.TemplateProcessing(single="<bos> $A", special_tokens=[bos])
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def release_template(name: str) -> Path:
    """TRL has copies of the models' own."""
    return Path(str(distribution("trl").locate_file(f"trl/chat_templates/{name}.jinja")))


def random_text(chance: random.Random) -> str:
    parts: list[str] = []
    for _ in range(chance.randint(1, 60)):
        kind = chance.random()
        if kind < 0.5:
            parts.append(chance.choice(FRAGMENTS))
        elif kind < 0.6:
            parts += chance.choices(MARKS, k=chance.randint(1, 3))
        else:
            pool = POINTS if kind < 0.7 else chance.choice(SCRIPTS)
            parts += map(chr, chance.choices(pool, k=chance.randint(1, 5)))
    return "".join(parts)


def first_difference(ours: list[int], theirs: list[int]) -> str:
    pairs = enumerate(zip(ours, theirs, strict=False))
    at = next((i for i, (a, b) in pairs if a != b), min(len(ours), len(theirs)))
    return f"at token {at}: {ours[at : at + 6]}, and should be {theirs[at : at + 6]}"


def compare(name: str, folder: Path, texts: list[str], work: Path, *, whole: bool = False) -> bool:
    """With `whole`, the texts are one long plain file, which ctrain takes in parts."""
    oracle = Tokenizer.from_file(str(folder / "tokenizer.json"))
    if whole:
        texts = ["".join(texts)]
        source = work / "whole.txt"
        source.write_bytes(texts[0].encode())
    else:
        source = work / "texts.jsonl"
        source.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    run_ctrain("tokenize", source, "--tokenizer", folder, "--output", work / "out", "--eos", "0")
    expected = [[*encoding.ids, 0] for encoding in oracle.encode_batch_fast(texts)]
    for text, ours, theirs in zip(texts, read_documents(work / "out"), expected, strict=True):
        if ours != theirs:
            print(f"FAIL {name}: {text[:400]!a} {first_difference(ours, theirs)}")
            return False
    print(f"ok   {name}: {sum(len(text.encode()) for text in texts) / 1e6:.1f} MB")
    return True


def compare_all(name: str, folder: Path, real: list[str], noise: list[str], work: Path) -> bool:
    oracle = Tokenizer.from_file(str(folder / "tokenizer.json"))
    entries = [oracle.decode([token], False) for token in range(oracle.get_vocab_size())]
    huge = ["a" * 100_000, "the" * 30_000, " " * 100_000 + "x", "e" + "\u0301\u0323" * 20_000]
    return all(
        [
            compare(f"{name}, real text", folder, real, work),
            compare(f"{name}, random Unicode", folder, noise, work),
            compare(f"{name}, every entry", folder, [entry for entry in entries if entry], work),
            compare(f"{name}, huge words", folder, huge, work),
            compare(f"{name}, one file", folder, real[:100] + noise[:3000], work, whole=True),
        ]
    )


def compare_every_character(work: Path) -> bool:
    """Tokenizers that drop one class of characters, or only normalize, hide no difference."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    characters = "".join(map(chr, POINTS))
    texts = [characters[start : start + 64] for start in range(0, len(characters), 64)]
    results = []
    for kind in ["L", "Lu", "Ll", "Lm", "Lo", "M", "N", "P", "S", "s", "NFC", "Digits"]:
        oracle = Tokenizer(models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
        chosen, steps = texts, [spell]
        if kind == "NFC":
            oracle.normalizer = normalizers.NFC()
            chosen = ["".join(f"a\u0345{c}\u0334\uac00{c} " for c in text) for text in texts]
            chosen += [unicodedata.normalize("NFD", text) for text in texts]
        elif kind == "Digits":
            prefix = pre_tokenizers.ByteLevel(add_prefix_space=True, use_regex=False)
            steps = [pre_tokenizers.Digits(individual_digits=True), prefix]
        else:
            pattern = Regex(r"\s" if kind == "s" else rf"\p{{{kind}}}")
            steps = [pre_tokenizers.Split(pattern, "removed"), spell]
        oracle.pre_tokenizer = pre_tokenizers.Sequence(steps)
        oracle.save(str(work / "tokenizer.json"))
        results.append(compare(f"every character, {kind}", work, chosen, work))
    return all(results)


def main() -> int:
    chance = random.Random(1)
    real = real_texts(2_000_000)
    noise = [random_text(chance) for _ in range(12_000)]
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        folders = {name: hub_tokenizer(name) for name in HUB_MODELS}
        folders.update({name: Path(name) for name in sys.argv[1:]})
        for family in SPECIALS:
            folders[family] = work / family
            make_tokenizer(family, real[::4] + noise[:2000], 4000, work / family)
        results = [compare_every_character(work)]
        for name in RELEASES:
            make_release(name, real[:40] + noise[:1000], 2000, work / name)
            results.append(compare(f"{name}, mixed", work / name, real[:40] + noise[:4000], work))
        for name, folder in folders.items():
            if folder:
                results.append(compare_all(name, folder, real, noise, work))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
