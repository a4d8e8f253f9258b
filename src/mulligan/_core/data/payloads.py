"""A call's arguments as stored bytes: the JSON array `[args, kwargs]`.

A cause's id hashes the name of the function that raised, so renaming one that raises here splits stored causes.
"""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from itertools import dropwhile
from typing import Any

import msgspec

from mulligan._core.data import annotations, decorators, values
from mulligan._core.data.values import InvalidValue
from mulligan._core.errors import InvalidPayload
from mulligan._core.masking.rules import secret_fields_of

_decode = msgspec.json.Decoder(tuple[list[Any], dict[str, Any]]).decode
_ALWAYS_SIMPLE = frozenset({bool, type(None)})
_MAX_SHAPES = 256

# The name and the annotation for each value of a call. Plain tuples, which unpack fastest, as every enqueue does.
Slots = tuple[tuple[str, Any], ...]


def pack(args: Sequence[Any], kwargs: Mapping[str, Any], limit: int) -> bytes:
    """Encode plain JSON arguments, for a task whose code is not at hand."""
    named = [(str(position), value) for position, value in enumerate(args, 1)]
    named += [(repr(key), value) for key, value in kwargs.items()]
    _refuse_oversized(named, limit)
    for name, value in named:
        try:
            values.check_shape(value, values.encode(value))
        except InvalidValue as error:
            raise InvalidPayload(f"argument {name} {error}") from None
    try:
        return _within(values.encode((args, kwargs)), named, limit)
    except InvalidValue as error:
        raise InvalidPayload(f"an argument's name {error}") from None


def unpack(payload: bytes) -> tuple[list[Any], dict[str, Any]]:
    """The arguments as plain JSON data."""
    try:
        return _decode(payload)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InvalidPayload(f"the stored arguments are not readable ({error})") from None


def _refuse_oversized(named: Sequence[tuple[str, Any]], limit: int) -> None:
    """Refuse a value whose length alone rules it out, before paying to encode it."""
    for name, value in named:
        if (size := values.least_size(value, limit)) > limit:
            raise _too_large(name, f"at least {size:,}", limit)


def _within(data: bytes, named: Sequence[tuple[str, Any]], limit: int) -> bytes:
    """The encoded call, unless it is over `limit`. Then the error names its largest argument."""
    if len(data) > limit and named:
        sizes = [len(values.encode(value)) for _, value in named]
        largest, _ = named[sizes.index(max(sizes))]
        raise _too_large(largest, f"{len(data):,}", limit)
    return data


def _too_large(name: str, size: str, limit: int) -> InvalidPayload:
    return InvalidPayload(
        f"argument {name} is too large: the payload takes {size} bytes, over the limit of {limit:,}; "
        "store the data elsewhere and pass its id, or raise max_payload"
    )


class Signature:
    """Checks, stores and restores the arguments and the result of one function."""

    def __init__(self, task: str, function: Callable[..., Any]) -> None:
        self._task = task
        self._function = function
        self._signature = decorators.outer_signature(function)
        self._wrappers = list(decorators.forwarding_wrappers(function))
        self._unresolved: dict[str, str] = {}  # why a parameter's annotation counts as `Any`
        self._shapes: dict[object, Slots] = {}
        self.parameters = list(self._signature.parameters)
        self.open_ended = any(p.kind is p.VAR_KEYWORD for p in self._signature.parameters.values())
        self.written_positional = [
            name
            for name, parameter in self._signature.parameters.items()
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
        ]

    def pack(self, args: Sequence[Any], kwargs: Mapping[str, Any], limit: int) -> bytes:
        """Encode a call. Refuses, by name, an argument that would not come back equal."""
        # Every enqueue comes through here, and a call of a helper would add a tenth to its time.
        slots = None if kwargs else self._shapes.get(len(args))
        if slots is None:
            slots = self._slots(len(args), kwargs)
        given = (*args, *kwargs.values()) if kwargs else args
        for place, value in enumerate(given):
            name, annotation = slots[place]
            kind = type(value)
            if kind is int:
                is_simple = value.bit_length() < 64
            elif kind is str:
                is_simple = len(value) <= limit and value.isascii()
            else:
                is_simple = kind in _ALWAYS_SIMPLE
            # A simple value of the annotated type is sure to come back equal.
            if not (is_simple and (kind is annotation or annotation is Any)):
                self._check(name, annotation, value, limit)
        try:
            data = values.encode((args, kwargs))
        except InvalidValue as error:
            raise InvalidPayload(f"{self._task}: an argument {error}") from None
        if len(data) <= limit:
            return data
        return _within(data, [(name, value) for (name, _), value in zip(slots, given, strict=True)], limit)

    def _check(self, name: str, annotation: Any, value: Any, limit: int) -> None:
        _refuse_oversized([(name, value)], limit)
        try:
            data = _within(values.encode(value), [(name, value)], limit)
            values.check_shape(value, data)
            restored = values.restore(msgspec.json.decode(data), annotation)
            if values.differ(restored, value):
                self._require_resolved(name)
                raise InvalidValue(
                    f"would not come back equal: a {type(value).__name__} goes in and a different "
                    f"{type(restored).__name__} comes out; annotate the parameter with its exact type"
                )
        except InvalidValue as error:
            raise InvalidPayload(f"{self._task}: argument {name} {error}{self._hint}") from None
        except RecursionError:
            raise InvalidPayload(f"{self._task}: argument {name} is nested too deep") from None
        except (ArithmeticError, msgspec.DecodeError) as error:
            raise InvalidPayload(f"{self._task}: argument {name} cannot be read back ({error})") from None

    @property
    def _hint(self) -> str:
        return f"; {decorators.HOW_TO_DECLARE}" if self._wrappers else ""

    def _require_resolved(self, name: str) -> None:
        if name in self._unresolved:
            raise InvalidValue(
                f"has an annotation that cannot be resolved ({self._unresolved[name]}), so it would arrive as "
                "plain JSON; define or import the type at the top level of the task's module"
            )

    def pack_plain(self, args: Sequence[Any], kwargs: Mapping[str, Any], limit: int) -> bytes:
        """Encode a call that is given as plain JSON data, which stands for the annotated types."""
        for (name, _), value in zip(self._slots(len(args), kwargs), (*args, *kwargs.values()), strict=True):
            try:
                if value is not None:
                    self._require_resolved(name)
            except InvalidValue as error:
                raise InvalidPayload(f"{self._task}: argument {name} {error}") from None
        return self.pack(*self.restore(list(args), dict(kwargs)), limit)

    def unpack(self, payload: bytes) -> tuple[list[Any], dict[str, Any]]:
        return self.restore(*unpack(payload))

    def restore(self, args: list[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Turn plain JSON arguments into their annotated types, in place."""
        slots = self._slots(len(args), kwargs)
        name = ""
        try:
            for index, value in enumerate(args):
                name, annotation = slots[index]
                if annotation is not Any and type(value) is not annotation:
                    args[index] = values.restore(value, annotation)
            if kwargs:
                for (key, value), slot in zip(kwargs.items(), slots[len(args) :], strict=True):
                    name, annotation = slot
                    kwargs[key] = values.restore(value, annotation)
        except InvalidValue as error:
            raise InvalidPayload(f"{self._task}: argument {name} {error}") from None
        return args, kwargs

    def first_annotation(self) -> Any:
        """The annotation of the one argument. Raises `InvalidPayload` unless the function can be called so."""
        [(_, annotation)] = self._slots(1, {})
        return annotation

    @cached_property
    def secret_fields(self) -> tuple[str, ...]:
        """The parameters and fields that are secret by their type, as `MaskingRules` lists them."""
        return secret_fields_of(self._signature, self._annotations)

    @property
    def number_types(self) -> dict[str, type]:
        """The parameters that take a number, each with the type of that number."""
        return {
            name: kind
            for name in self.parameters
            for kind in (int, float, Decimal)
            if kind in values.choices_of(self._annotations[name])
        }

    @property
    def not_text(self) -> tuple[str, ...]:
        """The parameters that no JSON string fits."""
        return tuple(name for name in self.parameters if values.refuses_text(self._annotations[name]))

    def read_cells(self, cells: Mapping[str, str]) -> dict[str, Any]:
        """Keyword arguments as plain JSON data, from the text of a CSV row. An empty cell leaves a default as it is."""
        kwargs = {}
        for name, cell in cells.items():
            parameter = self._signature.parameters.get(name)
            if cell.strip() or parameter is None or parameter.default is parameter.empty:
                try:
                    value = _read_cell(cell, self._annotations.get(name, Any))
                    kwargs[name] = msgspec.json.decode(values.encode(value))
                except InvalidValue as error:
                    raise InvalidPayload(f"{self._task}: argument {name!r}, {cell!r:.60}, {error}") from None
        return kwargs

    def pack_result(self, value: Any, limit: int) -> bytes:
        try:
            return values.encode_within(value, limit, "read" if self._annotations["return"] is Any else "restore")
        except InvalidValue as error:
            raise InvalidPayload(f"{self._task}: the result {error}") from None

    def restore_result(self, plain: Any) -> Any:
        """As its annotated type where it fits, else as plain JSON: the work is done, so it is never withheld."""
        with suppress(InvalidValue):
            return values.restore(plain, self._annotations["return"])
        return plain

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        """Resolved on first use and one by one, so a later or type-checking-only name spoils nothing else."""
        written = {name: parameter.annotation for name, parameter in self._signature.parameters.items()}
        resolved: dict[str, Any] = {}
        for name, annotation in {**written, "return": self._signature.return_annotation}.items():
            resolved[name] = Any
            if annotation in (inspect.Signature.empty, object):
                continue
            try:
                resolved[name] = annotations.resolve(annotation, self._function)
            except annotations.UnresolvedName as error:
                self._unresolved[repr(name)] = str(error)
                continue
            if name in written and self._signature.parameters[name].default is None:
                with suppress(TypeError):
                    resolved[name] |= None
        return resolved

    @cached_property
    def positional(self) -> list[str]:
        """The parameters that a job's positional arguments go to.

        Behind a decorator, first ones whose types no job could hold are left out, as it must be supplying them.
        """
        if not self._wrappers:
            return self.written_positional
        return list(dropwhile(lambda name: values.is_never_stored(self._annotations[name]), self.written_positional))

    def _may_be_supplied(self, name: str) -> bool:
        """Whether a decorator may supply this argument if a job lacks it."""
        if not self._wrappers:
            return False
        annotation = self._annotations[name]
        is_mentioned = any(decorators.mentions(wrapper, name) for wrapper in self._wrappers)
        return is_mentioned or annotation is Any or values.is_never_stored(annotation)

    def _slots(self, positional: int, keywords: Mapping[str, Any]) -> Slots:
        """The name and annotation for each value of a call of this shape."""
        shape = (positional, *keywords) if keywords else positional
        slots = self._shapes.get(shape)
        if slots is None:
            slots = self._bind(positional, list(keywords))
            if len(self._shapes) < _MAX_SHAPES:
                self._shapes[shape] = slots
        return slots

    def _bind(self, positional: int, keywords: list[str]) -> Slots:
        # Each value is stood in for by its place in the call, so that the binding shows which parameter took it.
        args = range(positional)
        kwargs = {key: place for place, key in enumerate(keywords, positional)}
        supplied = len(self.written_positional) - len(self.positional)
        parameters = list(self._signature.parameters.values())[supplied:]
        try:
            bound = self._signature.replace(parameters=parameters).bind_partial(*args, **kwargs)
            for parameter in parameters:
                if _is_required(parameter) and not (
                    parameter.name in bound.arguments or self._may_be_supplied(parameter.name)
                ):
                    raise TypeError(f"missing a required argument: {parameter.name!r}")
        except TypeError as error:
            takes = ", ".join(parameter.name for parameter in parameters)
            raise InvalidPayload(f"{self._task}: {error}; it takes ({takes}){self._hint}") from None
        slots: dict[int, tuple[str, Any]] = {}
        for name, taken in bound.arguments.items():
            annotation = self._annotations[name]
            if isinstance(taken, dict):  # **kwargs
                slots.update({place: (repr(key), annotation) for key, place in taken.items()})
            elif isinstance(taken, tuple):  # *args
                slots.update(dict.fromkeys(taken, (repr(name), annotation)))
            else:
                slots[taken] = (repr(name), annotation)
        return tuple(slot for _, slot in sorted(slots.items()))


def _is_required(parameter: inspect.Parameter) -> bool:
    is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not is_variadic


def _read_cell(cell: str, annotation: Any) -> Any:
    if annotation in (str, Any, str | None):
        return cell
    text = cell.strip()
    try:
        value = values.restore(text or None, annotation, lenient=True)
    except InvalidValue:
        if text.lower() in ("yes", "no"):
            return values.restore(text.lower() == "yes", annotation)
        if re.fullmatch(r"\+?[0-9]{1,18}", text):
            return values.restore(int(text), annotation)
        with suppress(msgspec.DecodeError, RecursionError):
            return values.restore(msgspec.json.decode(text), annotation)
        raise
    values.check_shape(value, values.encode(value))
    return value
