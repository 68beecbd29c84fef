"""Holds a set of public headers to a release's: compare.py RELEASED NEW

Each is a folder that holds ctrain/*.h. It prints every change that the ABI's rules forbid, and then
exits with status 1. The compiler holds the library to the new headers, so this covers it too.

abidiff cannot do this: told to allow fields at a struct's end, it also allows that struct's other
fields to change their types.
"""

import sys

import headers

SEAM_ARGUMENTS = ("ct_linear", "ct_attend", "ct_head")


def may_grow(name, struct):
    """A wrapper copies a seam's or a kernel's arguments at the length that it knows, but with the
    caller's `size`, so those are as frozen as the structs that have no `size`."""
    is_argument = name in SEAM_ARGUMENTS or name.endswith("_args")
    return next(iter(struct.fields)) == "size" and not is_argument


def changed_values(released, new):
    for name, value in released.items():
        if name not in new:
            yield f"{name} is gone"
        elif new[name] != value:
            yield f"{name} was {value}, and is now {new[name]}"


def changed_struct(name, released, new):
    def places(struct):
        return {f"{name}.{key}": f"{field.type} at byte {field.offset}" for key, field in struct.fields.items()}

    yield from changed_values(places(released), places(new))
    added = {key: field for key, field in new.fields.items() if key not in released.fields}
    if may_grow(name, released):
        for key, field in added.items():
            if field.offset < released.size:
                yield f"{name}.{key} starts at byte {field.offset}, within the released {released.size}, where CT_HAS cannot see it"
    else:
        for key in added:
            yield f"{name} is frozen, and has gained {key}"
        if new.size != released.size:
            yield f"{name} is frozen at {released.size} bytes, and now has {new.size}"


def forbidden_changes(released, new):
    yield from changed_values(released.functions, new.functions)
    yield from changed_values(released.typedefs, new.typedefs)
    yield from changed_values(released.constants, new.constants)
    for name, struct in released.structs.items():
        if name in new.structs:
            yield from changed_struct(name, struct, new.structs[name])
        else:
            yield f"the fields of {name} are gone"


if __name__ == "__main__":
    changes = list(forbidden_changes(headers.read(sys.argv[1]), headers.read(sys.argv[2])))
    for change in changes:
        print(change)
    sys.exit(1 if changes else 0)
