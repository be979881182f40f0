"""Carries what an agent's hooks and tools keep in memory over to the agent that is built next.

A snapshot holds an agent's messages and `state`, but not a counter in one of its hooks. So when
an agent is built, `Memory` notes what each of its objects holds. When it is suspended, whatever
has changed is stored, and is then written into the same places of the next agent.

An object that the factory does not make, such as a log or a backend, must be left alone. To tell
which those are, the factory is called twice: an object that both agents hold is shared.
"""

import inspect
import io
import json
import operator
from collections.abc import Callable, Iterable, Iterator
from types import CellType, FunctionType, GeneratorType, ModuleType
from typing import Any, NoReturn, Self
from weakref import WeakKeyDictionary

from strands import Agent

from surestep.agents import holders
from surestep.agents.carrying import JSON_VALUES, TYPED_VALUES, Lost, Packer, Unpacker, lost
from surestep.agents.holders import ABSENT, CONTENTS, Holder, holder_of, name_of, parts_of, roots_of
from surestep.engine.context import Context
from surestep.engine.contract import ContractError, Step
from surestep.engine.fingerprint import public

# Strands and Surestep put these in the invocation state anew for each invocation.
_SET_ANEW = ("agent", "model", "messages", "system_prompt", "tool_config")
_SET_ANEW_PREFIXES = ("event_loop_", "surestep")


class Memory:
    """The places in which one agent's hooks, interventions, plugins and tools can keep values."""

    def __init__(self, agent: Agent, twin: Agent | None) -> None:
        """`twin` is another agent from the same factory. Without one, nothing counts as shared."""
        self.agent = agent
        self.invocation_state: dict[str, Any] = {}
        self.problem = ""
        """Why the run must stop, once something has used a value that was lost."""

        self.packages = _packages_of(roots_of(agent).values())
        self.shared: set[int] = set()
        self._objects: dict[str, Any] = {"agent": agent}
        self._paths = {id(agent): "agent"}
        self._holders = {
            "agent": holders.attributes_except(agent),
            "invocation_state": Holder(
                lambda: self._invocation().read(), lambda *new: self._invocation().write(*new)
            ),
        }
        self._find(agent, twin)
        self._at_first = {path: holder.read() for path, holder in self._holders.items()}
        self._positions = {
            id(value): _position(value)
            for value in self._objects.values()
            if id(value) not in self.shared and _position(value)
        }
        self._written: dict[tuple[str, Any], None] = {}

    @classmethod
    def of_new_agent(cls, build: Callable[[], Agent]) -> Self:
        """The agent that runs is the one built last, since a shared plugin may remember that."""
        first = build()
        return cls(build(), first) if may_keep(roots_of(first).values()) else cls(first, None)

    def changed(self) -> list[tuple[str, Any, Any]]:
        """The path, key and value of each place that has been written since the agent was built."""
        now = {path: holder.read() for path, holder in self._holders.items()}
        for path, held in now.items():
            at_first = self._at_first[path]
            for key in {**at_first, **held}:
                value = held.get(key, ABSENT)
                if not _is_same(value, at_first.get(key, ABSENT)) or self._has_moved(value):
                    self._written[path, key] = None
        packer = Packer(self._paths, self.packages)
        written = ((path, key, now[path].get(key, ABSENT)) for path, key in self._written)
        return [one for one in written if one[1] == CONTENTS or not packer.is_client(one[2])]

    def changed_places(self) -> dict[tuple[int, Any], str]:
        """The name of each place that has changed, by the id of its object and its key."""
        return {
            (id(self._objects[path]), key): self._name(path, key)
            for path, key, _ in self.changed()
            if path in self._objects
        }

    def save(self) -> str:
        packer, saved = Packer(self._paths, self.packages), []
        for path, key, value in self.changed():
            name = self._name(path, key)
            packed_key = packer.pack(self.agent if key == id(self.agent) else key, name)
            packed = lost(value, name) if self._has_moved(value) else packer.pack(value, name)
            saved.append([path, packed_key, key == id(self.agent), packed])
        return json.dumps(saved)

    def restore(self, saved: str) -> None:
        unpacker = Unpacker(self._object_at, self._stop)
        for path, packed_key, by_id, packed in json.loads(saved or "[]"):
            if path not in self._holders:
                self._stop(f"{_without_keys(path)} held a value")
            key = unpacker.unpack(packed_key)
            if type(key) is Lost:
                self._stop(f"{_without_keys(path)} held a key")
            key = id(key) if by_id else key
            self._holders[path].write(key, unpacker.unpack(packed))
            self._written[path, key] = None

    def changed_within(self, roots: Iterable[Any]) -> bool:
        """Whether anything has changed that these tools or functions lead to."""
        own = {id(value) for value in self.own_objects(roots)}
        return any(holder in own for holder, _ in self.changed_places())

    def own_objects(self, roots: Iterable[Any]) -> Iterator[Any]:
        """Those that can hold values, that these lead to, and that no other agent has."""
        return _holding(roots, self.packages, skip=self.shared | {id(self.agent)})

    def _find(self, agent: Agent, twin: Agent | None) -> None:
        """Goes through both agents side by side, and stops at what they share."""
        others = dict(parts_of(twin, holders.attributes_except(twin))) if twin else {}
        waiting = [
            (name.removeprefix(" > ") if name[0] == " " else f"agent{name}", part, others.get(name))
            for name, part in parts_of(agent, self._holders["agent"])
        ]
        for path, value, other in waiting:
            if _is_constant(value) or id(value) in self._paths:
                continue
            self._note(path, value)
            holder = holder_of(value, self.packages)
            if value is other:
                self._note_shared(path, value, holder)
                continue
            if holder:
                self._holders[path] = holder
            beside = dict(parts_of(other, holder_of(other, self.packages)))
            waiting += [(path + n, part, beside.get(n)) for n, part in parts_of(value, holder)]

    def _note(self, path: str, value: Any) -> None:
        self._objects[path], self._paths[id(value)] = value, path

    def _note_shared(self, path: str, value: Any, holder: Holder | None) -> None:
        """Of a shared object, only an entry that is filed under this agent is the agent's own."""
        self.shared.add(id(value))
        parts = {path: value}
        if isinstance(value, FunctionType):
            cells = holders.links_of(value).items()
            parts |= {f"{path}.{name}": _contents(cell) for name, cell in cells}
        elif holder and holder.has_attributes:
            parts |= {path + name: part for name, part in parts_of(value, holder)}
        keys = (self.agent, id(self.agent))
        for place, part in parts.items():
            if not _is_constant(part) and self._paths.get(id(part), place) == place:
                self._note(place, part)
                self.shared.add(id(part))
                if isinstance(part, dict | WeakKeyDictionary):
                    self._holders[place] = holders.entries_of(part, keys)

    def _invocation(self) -> Holder:
        def is_own(key: Any) -> bool:
            return key not in _SET_ANEW and not str(key).startswith(_SET_ANEW_PREFIXES)

        return holders.items_of(self.invocation_state, is_own)

    def _has_moved(self, value: Any) -> bool:
        return id(value) in self._positions and self._positions[id(value)] != _position(value)

    def _name(self, path: str, key: Any) -> str:
        holder = self._holders[path]
        return _without_keys(path + (name_of(key, holder) if holder.has_attributes else ""))

    def _object_at(self, path: str) -> Any:
        if path not in self._objects:
            self._stop(f"{_without_keys(path)} held a value")
        return self._objects[path]

    def _stop(self, what: str) -> NoReturn:
        self.problem = (
            f"{what} that cannot be carried over when the agent is built again. "
            "Keep it in agent.state, as plain data"
        )
        raise ContractError(self.problem)


def may_keep(roots: Iterable[Any]) -> bool:
    """Whether these lead to anything that can change, other than a step and its public fields."""
    roots = list(roots)
    packages = _packages_of(roots)
    of_a_step: set[int] = set()
    for value in _holding(roots, packages, skip=of_a_step):
        if isinstance(value, Step):
            # Each task has a step of its own, made from the request.
            of_a_step.update([id(one) for one in _holding(public(value).values(), packages, set())])
        elif isinstance(value, CellType):
            held = _contents(value)
            if not (callable(held) or isinstance(held, Step | Context)):
                return True
        elif not isinstance(value, FunctionType):
            return True
    return False


def _holding(roots: Iterable[Any], packages: set[str], skip: set[int]) -> Iterator[Any]:
    waiting, seen = list(roots), set()
    for value in waiting:
        if type(value) is Lost or _is_constant(value) or id(value) in seen or id(value) in skip:
            continue
        seen.add(id(value))
        if holder := holder_of(value, packages):
            yield value
        waiting += [part for _, part in parts_of(value, holder)]


def _packages_of(roots: Iterable[Any]) -> set[str]:
    """A hook or a tool is looked into even if it comes from a package that is installed."""
    functions = (inspect.unwrap(root) for root in roots)
    modules = (getattr(function, "__module__", None) or "" for function in functions)
    return {module.partition(".")[0] for module in modules} - {"strands", "surestep", "builtins"}


def _is_constant(value: Any) -> bool:
    return type(value) in JSON_VALUES or isinstance(value, (*TYPED_VALUES, ModuleType))


def _contents(value: Any) -> Any:
    return holders.read_cell(value).get("cell_contents") if isinstance(value, CellType) else value


def _is_same(one: Any, other: Any) -> bool:
    if type(one) is tuple and type(other) is tuple:
        return len(one) == len(other) and all(map(_is_same, one, other))
    return one is other or (type(one) is type(other) and _is_constant(other) and one == other)


def _position(value: Any) -> str:
    """How far an iterator or the like has got. It changes in place, and cannot be copied."""
    if isinstance(value, GeneratorType):
        variables = inspect.getgeneratorlocals(value).values()
        return repr([value.gi_frame and value.gi_frame.f_lasti, *filter(_is_constant, variables)])
    if isinstance(value, io.StringIO | io.BytesIO):
        return repr(value.closed or value.getvalue())
    if isinstance(value, io.IOBase):
        return ""
    return f"{value!r} {operator.length_hint(value)}" if isinstance(value, Iterator) else ""


def _without_keys(path: str) -> str:
    """A dict's keys may be a user's data, which a run's reason must not hold."""
    return path.partition("[")[0].replace(CONTENTS, "").replace(".self.", ".")
