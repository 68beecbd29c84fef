"""Reads a data plugin's samples through the built library, as the trainer does."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, byref, c_bool, c_char_p, c_int, c_int32, c_int64, c_void_p
from pathlib import Path
from typing import Any

KIND_DATA = 7


def sized(**fields: Any) -> Any:
    members = [("size", ctypes.c_size_t), *fields.items()]
    return type("Sized", (ctypes.Structure,), {"_fields_": members})


Setup = sized(sequence=c_int64, vocabulary=c_int64, model=c_char_p, output=c_char_p, held=c_bool)
Info = sized(samples=c_int64, description=c_char_p, tokenizer=c_char_p)
Sample = sized(inputs=POINTER(c_int32), targets=POINTER(c_int32), restarts=POINTER(c_bool))
Ops = sized(
    open=CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_void_p),
    close=CFUNCTYPE(None, c_void_p),
    read=CFUNCTYPE(c_int, c_void_p, c_int64, c_void_p),
    measure=CFUNCTYPE(None, c_void_p, c_int64, c_void_p, c_void_p),
)
Plugin = sized(
    kind=c_int,
    name=c_char_p,
    version=c_char_p,
    summary=c_char_p,
    options=c_void_p,
    ops=POINTER(Ops),
)


def read_samples(name: str, settings: list[str], output: Path) -> tuple[list[dict[str, Any]], str]:
    """Every sample's three arrays, and the tokenizer's folder. Run it in the build folder."""
    library = ctypes.CDLL(str(Path("core/.libs/libctrain.so").resolve()))
    library.ct_error.restype = c_char_p

    def check(status: int) -> None:
        if status != 0:
            raise RuntimeError(library.ct_error().decode(errors="replace"))

    plugin, options, handle = POINTER(Plugin)(), c_void_p(), c_void_p()
    check(library.ct_plugin_load(KIND_DATA, name.encode(), byref(plugin)))
    texts = (c_char_p * (len(settings) + 1))(*(setting.encode() for setting in settings))
    check(library.ct_options_create(c_void_p(plugin[0].options), texts, byref(options)))
    ops, info = plugin[0].ops[0], Info(ctypes.sizeof(Info))
    setup = Setup(ctypes.sizeof(Setup), 4096, 2**31 - 1, None, bytes(output))
    check(ops.open(options, byref(setup), byref(info), byref(handle)))
    samples = []
    for index in range(info.samples):
        length = c_int64()
        ops.measure(handle, index, byref(length), byref(c_int64()))
        arrays = [(kind * length.value)() for kind in (c_int32, c_int32, c_bool)]
        check(ops.read(handle, index, byref(Sample(ctypes.sizeof(Sample), *arrays))))
        samples.append(dict(zip(("inputs", "targets", "restarts"), map(list, arrays), strict=True)))
    folder = info.tokenizer.decode()
    ops.close(handle)
    library.ct_options_destroy(options)
    return samples, folder
