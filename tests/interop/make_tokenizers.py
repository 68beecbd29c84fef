#!/usr/bin/env python3
"""Writes tests/tokenizers: tiny tokenizers, and what Hugging Face's library makes of some texts."""

import json
from pathlib import Path

from pipelines import SPECIALS, make_tokenizer

TEXTS = [
    "Hello, world! It's 2024, and we'LL see 3.14159 of them.",
    "  two spaces\n\n\tand a tab \r\n   then the end  ",
    "the unmerged xqzj words",
    "caf\u00e9 au lait, cafe\u0301 au lait, a\u0301\u0323 \u1100\u1161\u11a8 \uac00\u11a7 \u212b",
    "\u4f60\u597d\u3002\u043f\u0440\u0438\u0432\u0435\u0442 \U0001f600\U0001f1e8\U0001f1ed",
    "a\u180e b \U00031350's \U00011f50\U00011de0 a\u0345\u0898 \0\x7f",
    "a  <left> b <right>  c <right>most sing ing, <righ",
    "<s>[INST] hi[/INST] there</s><|im_start|>user\n<|im_end|><|eot_id|> \u2581x",
    "HTTPServer parseJSON(x)/\n/",
]
LESSON = "the user and the assistant see the world, and then they say hello to them in 2024.  "


def main() -> None:
    root = Path(__file__).parent.parent / "tokenizers"
    for family in SPECIALS:
        tokenizer = make_tokenizer(family, [LESSON] * 4 + TEXTS[:2] + TEXTS[3:5], 420, root / family)
        rows = []
        for text in TEXTS:
            ids = tokenizer.encode(text).ids
            rows.append(json.dumps({"text": text, "ids": ids, "decoded": tokenizer.decode(ids)}))
        (root / family / "expected.json").write_text("[\n" + ",\n".join(rows) + "\n]\n")


if __name__ == "__main__":
    main()
