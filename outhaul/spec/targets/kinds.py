"""The kinds of target that are installed. Each is an entry point that names its settings model."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from importlib.metadata import EntryPoints, entry_points

from outhaul.errors import BadInput, describe
from outhaul.spec.targets.base import Target

GROUP = "outhaul.targets"


class _Kinds(Mapping[str, type[Target]]):
    """A model is imported when its kind is looked up. A lookup that fails raises `BadInput`."""

    @cached_property
    def _points(self) -> EntryPoints:
        return entry_points(group=GROUP)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._points.names))

    def __len__(self) -> int:
        return len(self._points.names)

    def __contains__(self, kind: object) -> bool:
        return kind in self._points.names

    def __getitem__(self, kind: str) -> type[Target]:
        place, found = f"target of kind {kind}", sorted({p.value for p in self._points.select(name=kind)})
        if not found:
            raise BadInput("no package has this kind", place=place, remedy="Install the one that had it.")
        if len(found) > 1:
            raise BadInput(f"it is both {' and '.join(found)}", place=place, remedy="Uninstall one of them.")
        try:
            model: type[Target] = self._points[kind].load()
            if not issubclass(model, Target) or model.model_fields["kind"].default != kind:
                raise TypeError(f"it is not a Target whose kind is {kind!r} by default")
        except Exception as error:
            raise BadInput(
                f"cannot load {found[0]}: {describe(error)}",
                place=place,
                remedy="Mend or uninstall its package.",
            ) from error
        return model


KINDS = _Kinds()
