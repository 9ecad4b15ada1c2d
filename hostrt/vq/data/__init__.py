"""Rows as callers give them: checked, cut into batches, or on a cluster."""

import sys
from types import ModuleType

from hostrt.data import Rows

# Where pickles of hostrt 0.1 look for the classes of lazy rows. `Rows` takes the state of each.
_PICKLED_CLASSES = {
    "lazy": ["Concatenated"],
    "formats": [],
    "formats.npz": ["_CompressedRows"],
    "formats.parquet": ["_Column"],
    "formats.stored": ["MappedRows"],
    "formats.vecs": ["_Records"],
}
for _name, _classes in _PICKLED_CLASSES.items():
    _module = sys.modules[f"{__name__}.{_name}"] = ModuleType(f"{__name__}.{_name}")
    vars(_module).update(dict.fromkeys(_classes, Rows))
