"""Imports our own `power` and `targets`, even where the user's folder has a file of that name."""

import sys
import warnings
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from pathlib import Path

for _name in ("power", "targets"):
    _ours, _found = PathFinder.find_spec(_name, [str(Path(__file__).parents[1])]), find_spec(_name)
    if _ours and _ours.loader and _found and _found.origin != _ours.origin:
        _advice = f"mcu-dse has a package named {_name}, so rename {_found.origin}"
        if _name in sys.modules:
            raise ImportError(_advice)
        warnings.warn(f"{_advice} if you mean to import it", stacklevel=1)
        sys.modules[_name] = module_from_spec(_ours)
        _ours.loader.exec_module(sys.modules[_name])
