"""scikit-learn estimators and torch networks."""

import math
from collections.abc import Iterator
from itertools import islice
from types import FunctionType
from typing import Any

from ipy_agent.core.static import ABSENT, class_attribute, instance_dict, public_attributes
from ipy_agent.core.text import count
from ipy_agent.data import arrays
from ipy_agent.data.describing.preview import fields, fitting, named, preview
from ipy_agent.data.estimators import is_fitted, steps
from ipy_agent.data.facts import fact_of
from ipy_agent.data.kinds import Kind, type_of
from ipy_agent.data.scalars import label, listed, literal

_MAX_DEPTH = 5
_MAX_LAYERS = 20_000
_STEP_LISTS = ("steps", "transformers", "transformers_", "transformer_list", "estimators")


def estimator(value: object, values: bool) -> Iterator[str]:
    stored = {
        name: item for name, item in public_attributes(value).items() if not (name in _STEP_LISTS and steps(value))
    }
    if features := _features(value):
        yield features
    if settings := [f"{name}={named(name, item, values, 100)}" for name, item in stored.items() if name[-1] != "_"]:
        yield f"Parameters: {listed(settings, 1_500)}"
    if lines := list(islice(_steps(value, values, 1), 200)):
        yield "Steps, with the parameters that are not the default:"
        yield from fitting(lines, len(lines), 2_000)
    learned = {name: item for name, item in stored.items() if name.endswith("_") and name != "feature_names_in_"}
    yield from fields("Learned", learned, values, 1_500)


def _features(value: object) -> str:
    for _ in range(_MAX_DEPTH):  # A pipeline's input is that of its first step.
        if "steps" in instance_dict(value) and steps(value):
            value = steps(value)[0][1]
    names = instance_dict(value).get("feature_names_in_")
    if type_of(names).kind is not Kind.ARRAY:
        return ""
    names = arrays.plain_array(names)
    return f"Features ({names.size:,}): {listed(list(map(label, names[:200])), 800, names.size)}"


def _steps(value: object, values: bool, depth: int) -> Iterator[str]:
    inner = [(name, item) for name, item in public_attributes(value).items() if type_of(item).kind is Kind.ESTIMATOR]
    for name, model, *columns in steps(value) or inner:
        line = f"{'  ' * depth}{label(name)}: "
        if type_of(model).kind is Kind.ESTIMATOR:
            line += f"{type_of(model).name}({_settings(model, values)}){', fitted' * is_fitted(model)}"
        else:
            line += model if type(model) is str and model in ("drop", "passthrough") else preview(model, values=False)
        yield line + (f", on columns {preview(columns[0], True, 200)}" if columns else "")
        if depth < _MAX_DEPTH:
            yield from _steps(model, values, depth + 1)


def _settings(model: object, values: bool) -> str:
    defaults: dict[str, object] = {}
    if type(initializer := class_attribute(type(model), "__init__")) is FunctionType:
        names = initializer.__code__.co_varnames[: initializer.__code__.co_argcount]
        defaults = dict(zip(names[::-1], (initializer.__defaults__ or ())[::-1], strict=False))
        defaults |= initializer.__kwdefaults__ or {}
    changed = [
        f"{name}={named(name, item, values, 40)}"
        for name, item in public_attributes(model).items()
        if name[-1] != "_" and name not in _STEP_LISTS and not _is_default(item, defaults.get(name, ABSENT))
    ]
    return listed(changed, 300)


def _is_default(value: object, default: object) -> bool:
    return value is default or (literal(value) is not None and literal(value) == literal(default))


def network(value: object, values: bool) -> Iterator[str]:
    layers = list(islice(_layers(value, "", set()), _MAX_LAYERS))
    tensors = {id(tensor): tensor for _, layer in layers for tensor in _parameters(layer).values()}.values()
    sizes = [
        (math.prod(arrays.tensor_property(one, "shape")), arrays.tensor_property(one, "requires_grad"))
        for one in tensors
    ]
    mode = "training" if instance_dict(value)["training"] is True else "evaluation"
    trainable = sum(size for size, is_trained in sizes if is_trained)
    yield f"{count(sum(size for size, _ in sizes), 'parameter')}, {trainable:,} trainable, in {mode} mode"
    yield from fitting((_layer(path, layer) for path, layer in layers), len(layers), 5_000)


def _layers(layer: object, path: str, seen: set[int]) -> Iterator[tuple[str, object]]:
    if type_of(layer).kind is Kind.NETWORK and id(layer) not in seen:
        seen.add(id(layer))
        yield path, layer
        for name, child in instance_dict(layer)["_modules"].items():
            yield from _layers(child, f"{path}.{name}" if path else name, seen)


def _parameters(layer: object) -> dict[str, Any]:
    return {name: tensor for name, tensor in instance_dict(layer)["_parameters"].items() if tensor is not None}


def _layer(path: str, layer: object) -> str:
    facts = {name: fact_of(tensor) for name, tensor in _parameters(layer).items()}
    parts = [f"{name} {fact.shape.removeprefix('shape ')} {fact.dtype} {fact.state}" for name, fact in facts.items()]
    return ", ".join([f"  {path or '(top)'}: {type_of(layer).name}", *parts])
