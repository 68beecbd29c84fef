#!/usr/bin/env python3
"""The sft plugin's samples are transformers' chats, scored on the replies and their stop tokens.

Arguments, if any, are further Jinja templates to compare.
"""

import json
import random
import sys
import tempfile
from pathlib import Path
from typing import Any

from data_plugin import read_samples
from pipelines import hub_tokenizer, make_tokenizer, real_texts
from tokenizer import make_release, release_template
from transformers import PreTrainedTokenizerFast

Chat = dict[str, Any]

TEMPLATES = Path(__file__).parent.parent / "templates"
BUILT_IN = {"qwen": "<|im_end|>", "llama3": "<|eot_id|>", "granite": "<|end_of_text|>"}
BUILT_IN |= {"mistral": "</s>", "tekken": "</s>"}
# A model's own template, the pipeline that goes with it, and the token that ends its replies.
RELEASED = [
    ("gemma3", "gemma3", "<end_of_turn>"),
    ("phi3_5", "phi3", "<|end|>"),
    ("phi4_mini", "phi4_mini", "<|end|>"),
    ("qwen3_5_think", "qwen3_5", "<|im_end|>"),
]
WORDS = ["Hello", "12", "caf\u00e9", "e\u0301", "\u4f60\u597d", "\U0001f600", "{{ x }}", '"a"\\']
WORDS += ["\n", "\n\n", " ", " ", " ", ".", "<b>", "the"]
TOOL = {"name": "weather", "description": "\u00b0C", "parameters": {"type": "object"}}
TOOL["parameters"] = {"type": "object", "properties": {"city": {"type": "string"}}}
CALL = {"name": "weather", "arguments": {"city": "Z\u00fcrich", "days": 2, "margin": 0.1}}


def random_chat(chance: random.Random) -> Chat:
    """Replies are between two capital Zs, and all other messages have a Q."""

    def message(role: str) -> dict[str, str]:
        words = "".join(chance.choices(WORDS, k=chance.randint(0, 12)))
        text = f"Z{words}Z" if role == "assistant" else f"{words}Q"
        return {"role": role, "content": chance.choice(["", "", " ", "\n"]).join(["", text, ""])}

    roles = ["system"] * chance.randint(0, 1) + ["user", "assistant"] * chance.randint(1, 3)
    return {"messages": [message(role) for role in roles]}


def special_chats() -> list[Chat]:
    question = {"role": "user", "content": "Q"}
    reply = {"role": "assistant", "content": "Z done Z"}
    thought = {"role": "assistant", "content": "<think>\nHm.\n</think>\n\nZ so Z"}
    call = {"id": "abcdefghi", "type": "function", "function": CALL}
    calling = {"role": "assistant", "content": "", "tool_calls": [call]}
    result = {"role": "tool", "content": "Q 3", "tool_call_id": "abcdefghi"}
    tools = [{"type": "function", "function": TOOL}]
    return [
        {"messages": [question, thought, question, thought]},
        {"messages": [question, calling, result, reply], "tools": tools},
    ]


def read_chats(chats: list[Chat], work: Path, settings: list[str]) -> tuple[list[Chat], str]:
    path = work / "chats.jsonl"
    path.write_text("".join(json.dumps(chat) + "\n" for chat in chats))
    return read_samples("sft", [f"path={path}", *settings], work / "out")


def scored_runs(oracle: Any, sample: Chat) -> list[str]:
    runs: list[list[int]] = [[]]
    for target in sample["targets"]:
        if target != -100:
            runs[-1].append(target)
        elif runs[-1]:
            runs.append([])
    return [oracle.decode(run) for run in runs if run]


def find_fault(oracle: Any, chat: Chat, sample: Chat, stop: str | None) -> str | None:
    expected = oracle.apply_chat_template(chat["messages"], tools=chat.get("tools"))["input_ids"]
    if sample["inputs"] != expected:
        return f"{oracle.decode(sample['inputs'])!a} should be {oracle.decode(expected)!a}"
    replies = [one["content"] for one in chat["messages"] if one["role"] == "assistant"]
    runs = scored_runs(oracle, sample)
    if len(runs) != len(replies):
        return f"scored {runs!a}, for {len(replies)} replies"
    for run, reply in zip(runs, replies, strict=True):
        if run.count("Z") < reply.count("Z") or "Q" in run or "assistant" in run:
            return f"scored {run!a} for {reply!a}"
        if stop and not run.rstrip().endswith(stop):
            return f"scored {run!a}, which does not end with {stop}"
    return None


def accepts(oracle: Any, chat: Chat) -> bool:
    if "tools" in chat and "tool_calls" not in oracle.chat_template:
        return False  # transformers would leave the calls out, and ctrain refuses to
    try:
        oracle.apply_chat_template(chat["messages"], tools=chat.get("tools"), tokenize=False)
    except Exception:  # noqa: BLE001 (a template raises what it likes)
        return False
    return True


def compare(name: str, folder: Path, stop: str | None, work: Path, *settings: str) -> bool:
    """The oracle loads the tokenizer files that the trained model would be saved with.

    It follows tokenizer.json. AutoTokenizer may not: for SmolLM2, transformers 5 puts GPT-2's
    pre-tokenizer in place of the file's, which also splits digits.
    """
    chance = random.Random(name)
    chats = [random_chat(chance) for _ in range(60)] + special_chats()
    options = [f"tokenizer={folder}", *settings]
    try:
        saved = read_chats(special_chats()[:1], work, options)[1]
        oracle = PreTrainedTokenizerFast.from_pretrained(saved)
        chats = [chat for chat in chats if accepts(oracle, chat)]
        pairs = zip(chats, read_chats(chats, work, options)[0], strict=True)
        faults = [fault for pair in pairs if (fault := find_fault(oracle, *pair, stop))]
    except RuntimeError as error:
        faults = [str(error).strip()]
    print(f"FAIL {name}: {faults[0]}" if faults else f"ok   {name}: {len(chats)} chats")
    return not faults


def compare_language(folder: Path) -> bool:
    """The answers that the C tests hold the interpreter to are those of transformers."""
    oracle = PreTrainedTokenizerFast.from_pretrained(folder)
    chat = special_chats()[0]["messages"]
    cases = json.loads((TEMPLATES / "language.json").read_text(encoding="utf-8"))
    wrong = [
        source
        for source, output in cases
        if oracle.apply_chat_template(chat, chat_template=source, tokenize=False) != output
    ]
    print(f"FAIL language: {wrong[0]}" if wrong else f"ok   language: {len(cases)} templates")
    return not wrong


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        results = []
        real = hub_tokenizer("HuggingFaceTB/SmolLM2-135M-Instruct")
        if real:
            results.append(compare("SmolLM2", real, "<|im_end|>", work))
        for family, stop in BUILT_IN.items():
            make_tokenizer(family, real_texts(100_000), 1000, work / family)
            results.append(compare(f"built-in, {family}", work / family, stop, work))
        for template, name, stop in RELEASED:
            make_release(name, real_texts(100_000), 1000, work / name)
            setting = f"chat_template={release_template(template)}"
            results.append(compare(template, work / name, stop, work, setting))
        results.append(compare_language(work / "qwen"))
        markers = ["system_start={{", r"user_start=\nIt's:", r"assistant_start=\nA:\n"]
        results.append(compare("role markers", work / "llama3", "<|eot_id|>", work, *markers))
        for path in [*sorted(TEMPLATES.glob("*.jinja")), *map(Path, sys.argv[1:])]:
            setting = f"chat_template={path.resolve()}"
            own_stop = "<|im_end|>" if path.parent == TEMPLATES else None
            results.append(compare(path.name, work / "qwen", own_stop, work, setting))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
