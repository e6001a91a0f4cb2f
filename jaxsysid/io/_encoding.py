"""Results as JSON values and a list of arrays, and back, with no code in them."""

import dataclasses
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np

from ..core import is_traced
from ..features import NamedFunction

Functions = Mapping[str, Callable[..., Any]]


class Encoder:
    """Turns a result into JSON values, and collects its `arrays`."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self.functions: list[str] = []
        # Parts of a result share the record, which may be large.
        self._positions: dict[int, tuple[int, Any]] = {}

    def __call__(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind is complex:
            return {"complex": [value.real, value.imag]}
        if eqx.is_array(value):
            return self._array(value)
        if kind in (tuple, list):
            return {kind.__name__: [self(part) for part in value]}
        if kind is dict:
            return {"dict": [[self(key), self(part)] for key, part in value.items()]}
        if kind is NamedFunction:
            self.functions.append(value.name)
            return {"function": [value.name, self(jax.tree.leaves(value))]}
        fields = _fields(kind)
        if fields is None:
            raise TypeError(
                f"`save` stores jaxsysid's own results and systems, but this holds a "
                f"{kind.__name__}. For a system of your own, use "
                "`equinox.tree_serialise_leaves`."
            )
        values = {field: self(getattr(value, field)) for field in fields}
        return {"object": [kind.__module__, kind.__name__, values]}

    def _array(self, value: Any) -> dict[str, Any]:
        if is_traced(value):
            raise TypeError("`save` cannot run inside `jit`, `vmap` or `grad`.")
        if jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key):
            data = self(jax.random.key_data(value))
            return {"key": [str(jax.random.key_impl(value)), data]}
        if id(value) not in self._positions:
            self._positions[id(value)] = len(self.arrays), value
            self.arrays.append(np.asarray(value))
        home = "numpy" if isinstance(value, np.ndarray) else "scalar"
        home = "jax" if isinstance(value, jax.Array) else home
        return {home: self._positions[id(value)][0]}


@dataclasses.dataclass(frozen=True)
class Decoder:
    """Rebuilds what `Encoder` made, with the user's `functions` for custom terms."""

    arrays: Sequence[np.ndarray]
    functions: Functions

    def __call__(self, code: Any) -> Any:
        if not isinstance(code, dict):
            return code
        ((kind, content),) = code.items()
        match kind:
            case "complex":
                return complex(*content)
            case "numpy":
                return self.arrays[content]
            case "scalar":
                return self.arrays[content][()]
            case "jax":
                return jax.device_put(self.arrays[content])
            case "key":
                return jax.random.wrap_key_data(self(content[1]), impl=content[0])
            case "tuple":
                return tuple(map(self, content))
            case "list":
                return list(map(self, content))
            case "dict":
                return {self(key): self(part) for key, part in content}
            case "function":
                return self._function(content[0], self(content[1]))
            case "object":
                return self._object(*content)
        raise KeyError(kind)

    def _function(self, name: str, saved: list[Any]) -> NamedFunction:
        leaves, structure = jax.tree.flatten(NamedFunction(name, self.functions[name]))
        if list(map(np.shape, leaves)) != list(map(np.shape, saved)):
            raise FunctionMismatch(name)
        return jax.tree.unflatten(structure, saved)

    def _object(self, module: str, name: str, values: dict[str, Any]) -> Any:
        kind: Any = vars(sys.modules[module])[name]
        fields = _fields(kind)
        if fields is None or set(fields) != set(values):
            raise KeyError(name)
        parts = [self(values[field]) for field in fields]
        if issubclass(kind, tuple):
            return tuple.__new__(kind, parts)
        # As JAX does with a pytree, this skips the constructor and its conversions.
        result = object.__new__(kind)
        for field, part in zip(fields, parts, strict=True):
            object.__setattr__(result, field, part)
        return result


class FunctionMismatch(Exception):
    """A custom term's function holds other arrays than the one that was saved."""


def _fields(kind: Any) -> tuple[str, ...] | None:
    """The fields of one of this package's own data classes; else None."""
    if not isinstance(kind, type) or kind.__module__.partition(".")[0] != "jaxsysid":
        return None
    if dataclasses.is_dataclass(kind):
        return tuple(field.name for field in dataclasses.fields(kind))
    return getattr(kind, "_fields", None)
