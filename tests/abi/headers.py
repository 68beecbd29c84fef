"""What a set of public headers declares, as gcc sees it.

    headers.py FOLDER    lists the functions that FOLDER/ctrain/*.h expect of the library
"""

import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Entry:
    """A DWARF entry, without the DW_TAG_ and DW_AT_ of its names."""

    tag: str
    attributes: dict = field(default_factory=dict)
    children: list = field(default_factory=list)

    @property
    def name(self):
        return self.attributes.get("name", "")

    def number(self, attribute):
        return int(self.attributes.get(attribute, "0"), 0)


@dataclass
class Field:
    offset: int
    type: str


@dataclass
class Struct:
    size: int
    fields: dict


@dataclass
class Headers:
    functions: dict  # each one's type
    typedefs: dict  # what each stands for
    constants: dict  # the values of enumerators and of macros that are numbers
    structs: dict  # those that are not opaque


def run(*command, source=None):
    return subprocess.run(command, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout


def gcc(folder, source, *flags):
    return run("gcc", "-std=gnu11", f"-I{folder}", *flags, "-x", "c", "-", source=source)


def include_all(folder):
    return "".join(f"#include <ctrain/{header.name}>\n" for header in sorted(Path(folder, "ctrain").glob("*.h")))


def function_names(folder):
    with tempfile.NamedTemporaryFile("r") as prototypes:
        gcc(folder, include_all(folder), "-fsyntax-only", "-aux-info", prototypes.name)
        return sorted(set(re.findall(r"/ctrain/\w+\.h:\d+:\w+ \*/ extern .*?(\w+) \((?!\*)", prototypes.read())))


def numeric_macros(folder):
    definitions = gcc(folder, include_all(folder), "-E", "-dM")
    return {name: int(value, 0) for name, value in re.findall(r"^#define (CT_\w+) \(?(-?\d+|0x\w+)\)?$", definitions, re.M)}


def debug_entries(folder, source):
    """Compiles `source`, and returns its top-level entries. An entry's "type" is another entry."""
    with tempfile.NamedTemporaryFile() as compiled:
        gcc(folder, source, "-c", "-g", "-fno-eliminate-unused-debug-types", "-o", compiled.name)
        dump = run("env", "LC_ALL=C", "readelf", "--debug-dump=info", compiled.name)
    by_offset, parents = {}, [Entry("file")]
    for line in dump.splitlines():
        if start := re.match(r" <(\d+)><(\w+)>: .*\(DW_TAG_(\w+)\)", line):
            entry = by_offset[int(start[2], 16)] = Entry(start[3])
            del parents[int(start[1]) + 1 :]
            parents[-1].children.append(entry)
            parents.append(entry)
        elif attribute := re.match(r" +<\w+> +DW_AT_(\w+) *: (?:\(.*\): )?(.*)", line):
            parents[-1].attributes[attribute[1]] = attribute[2].strip()
    for entry in by_offset.values():
        if "type" in entry.attributes:
            entry.attributes["type"] = by_offset[int(entry.attributes["type"].strip("<>"), 16)]
    return parents[1].children


def type_of(entry):
    """The entry's type with every typedef resolved. Read it from the right: "char const *"."""
    kind = entry.attributes.get("type")
    if kind is None:
        return "void"
    if kind.tag == "typedef":
        return type_of(kind)
    if kind.tag == "pointer_type":
        return f"{type_of(kind)} *"
    if kind.tag in ("const_type", "volatile_type", "restrict_type", "atomic_type"):
        return f"{type_of(kind)} {kind.tag.removesuffix('_type')}"
    if kind.tag == "array_type":
        return type_of(kind) + "".join(f"[{extent.number('upper_bound') + 1}]" for extent in kind.children)
    if kind.tag == "subroutine_type":
        parameters = (type_of(child) if child.tag == "formal_parameter" else "..." for child in kind.children)
        return f"{type_of(kind)} ({', '.join(parameters)})"
    if kind.tag == "enumeration_type":
        return f"{kind.name}:{8 * kind.number('byte_size')}"
    return kind.name


def field_of(member):
    if "bit_size" in member.attributes:
        return Field(member.number("data_bit_offset") // 8, f"{type_of(member)}:{member.number('bit_size')}")
    return Field(member.number("data_member_location"), type_of(member))


def read(folder):
    # gcc describes no function that is only declared, so each gets a pointer of its type.
    pointers = "".join(f"__typeof__({name}) *pointer_to_{name};\n" for name in function_names(folder))
    headers = Headers(functions={}, typedefs={}, constants=numeric_macros(folder), structs={})
    for entry in debug_entries(folder, include_all(folder) + pointers):
        public = entry.name.startswith("ct_")
        if entry.tag == "variable":
            headers.functions[entry.name.removeprefix("pointer_to_")] = type_of(entry).removesuffix(" *")
        elif entry.tag == "enumeration_type":
            headers.constants |= {value.name: value.number("const_value") for value in entry.children if value.name.startswith("CT_")}
        elif entry.tag == "typedef" and public:
            headers.typedefs[entry.name] = type_of(entry)
        elif entry.tag == "structure_type" and public and entry.children:
            fields = {member.name: field_of(member) for member in entry.children}
            headers.structs[entry.name] = Struct(entry.number("byte_size"), fields)
    return headers


if __name__ == "__main__":
    print(*function_names(sys.argv[1]), sep="\n")
