"""A reader that draws each item from one of several others."""

import math
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from unischema_io.arguments import whole_number
from unischema_io.errors import CheckpointError
from unischema_io.fields import UnischemaField
from unischema_io.named_tuples import Record, record_type
from unischema_io.readers.blocks import Form
from unischema_io.readers.mixing.batching import batch_of
from unischema_io.readers.mixing.draws import Draws
from unischema_io.readers.readable import BaseReader, Readable
from unischema_io.schema import Unischema


class WeightedSamplingReader(BaseReader):
    """Draws each row or batch from one of `readers`, and ends when the reader drawn has ended.

    The draws depend on `seed` alone, so they are the same on every rank and in every pass. An adapter that
    batches a mix of row readers mixes the rows within each batch. Otherwise it is used as a `Reader` is.
    """

    def __init__(self, readers: Iterable[Readable], probabilities: Iterable[float], seed: int = 0) -> None:
        self.readers, weights = list(readers), [float(weight) for weight in probabilities]
        _check(self.readers, weights)
        self.probabilities = [weight / math.fsum(weights) for weight in weights]
        first = self.readers[0]
        self.batched_output, self.ngram, self.options = first.batched_output, first.ngram, first.options
        self.cur_shard, self.shard_count = first.cur_shard, first.shard_count
        fields = ([reader.schema.fields[name] for reader in self.readers] for name in first.schema.fields)
        self.schema = Unischema(first.schema.name, map(_common_field, fields))
        self._names = tuple(self.schema.fields)
        sizes = {reader.form.batch_size for reader in self.readers}
        self.form = self._form = first.form._replace(batch_size=sizes.pop() if len(sizes) == 1 else None)
        self._forms = self._forms_for(self.form)
        self._seed = whole_number("seed", seed, None)
        self._draws = Draws(self.probabilities, self._seed)
        self._lock = threading.RLock()
        self._rows: list[Any] = []  # Of a batch that is not yet whole.
        self._limits: list[float] | None = None  # The items that each reader may give.
        # The start, steps and draws of the pass before, whose last items may wait in a prefetch.
        self._ended: tuple[int, int, list[int]] | None = None
        self._begin_here(0)

    @property
    def epoch(self) -> int:
        """The latest epoch that any reader is in."""
        return max(reader.epoch for reader in self.readers)

    @property
    def first_epoch(self) -> int:
        """The epoch with which the pass began."""
        return max(reader.first_epoch for reader in self.readers)

    @property
    def diagnostics(self) -> dict[str, Any]:
        """Those of each reader, and how many items each has given."""
        return {"readers": [reader.diagnostics for reader in self.readers], "items": list(self._taken)}

    def __next__(self, form: Form | None = None) -> Any:
        with self._lock:
            form = form or self.form
            if form is not self._form:
                self.converted(form)
            item = self._draw_batch(form) if self._batches_rows(form) else self._draw()
            self.steps_consumed += 1
            return item

    take = __next__  # For adapters: the next item, in their form.

    def close(self) -> None:
        """Close every reader."""
        for reader in self.readers:
            reader.close()

    def reset(self) -> None:
        """Begin a new pass, with each reader's next epoch."""
        with self._lock:
            ended = self._start, self.steps_consumed, self._taken
            for reader in self.readers:
                reader.reset()
            self._begin_here(0)
            self._ended = ended

    def set_epoch(self, epoch: int) -> None:
        """Begin a pass with this epoch. A state that was just loaded in the same epoch keeps its place."""
        with self._lock:
            if not (self._start and not any(self._taken) and epoch == self.first_epoch):
                self.reset()
                self._ended = None
                for reader in self.readers:
                    reader.set_epoch(epoch)

    def rewind(self) -> None:
        """Go back to where the pass began, or to the state that was loaded."""
        with self._lock:
            for reader in self.readers:
                reader.rewind()
            self._begin_here(self._start)

    def state_dict(self, steps_consumed: int | None = None) -> dict[str, Any]:
        """The position as JSON. Behind other prefetching, say how many items of this pass were used."""
        with self._lock:
            ended = self._ended if steps_consumed and not self.steps_consumed else None
            start, consumed, taken = ended or (self._start, self.steps_consumed, self._taken)
            drawn = sum(taken)
            counts: Sequence[int] = [reader.steps_consumed for reader in self.readers]
            if steps_consumed is None:
                self._form.check_position(self.steps_consumed)
            steps = self.steps_consumed if steps_consumed is None else steps_consumed
            if whole_number("steps_consumed", steps, 0) > consumed:
                raise ValueError(f"steps_consumed is {steps}, but only {consumed} were taken.")
            skips = not self.batched_output and any(r.options.on_bad_rows == "skip" for r in self.readers)
            if skips and (ended or steps < consumed):
                raise ValueError("steps_consumed cannot place a mix of row readers that skip bad rows.")
            if ended or steps < consumed or (self._rows and not skips):
                drawn = min(drawn, steps * self._draws_per_step(self._form))
                counts = self._draws.tally(start, start + drawn)
            if ended and any(later and not now for later, now in zip(taken, counts, strict=True)):
                raise ValueError(
                    "A prefetch has ended this pass of the mix. Save its state at the pass's end."
                )
            return {
                "seed": self._seed,
                "probabilities": list(self.probabilities),
                "draws": start + drawn,
                "readers": [reader.state_dict(n) for reader, n in zip(self.readers, counts, strict=True)],
            }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from a saved position, with its seed. If a reader refuses its part, nothing moves."""
        try:
            seed, drawn = whole_number("seed", state["seed"], None), whole_number("draws", state["draws"], 0)
            probabilities, states = list(state["probabilities"]), list(state["readers"])
        except (KeyError, TypeError, ValueError) as error:
            raise CheckpointError(f"This is not the state of a WeightedSamplingReader: {error!r}") from error
        if probabilities != self.probabilities or len(states) != len(self.readers):
            raise CheckpointError(
                f"The state was saved with the probabilities {probabilities}, not {self.probabilities}. "
                'To change the mix, load each entry of state["readers"] into its reader and make a new mix.'
            )
        with self._lock:
            before = self.state_dict(self.steps_consumed)
            try:
                self._load(states, drawn)
            except CheckpointError:
                self._load(before["readers"], before["draws"])
                raise
            self._seed, self._draws = seed, Draws(self.probabilities, seed)

    def converted(self, form: Form) -> None:
        """For adapters: make items of this form, from the same row on."""
        with self._lock:
            if form is not self._form:
                recounts = any(self._taken) and form[1:3] != self._form[1:3]
                state = self.state_dict(self.steps_consumed) if recounts else None
                self._form, self._forms, self._limits, self._ended = form, self._forms_for(form), None, None
                for reader, own in zip(self.readers, self._forms, strict=True):
                    reader.converted(own)
                if state is not None:
                    self._load(state["readers"], state["draws"])

    def count(self, form: Form, whole: bool = False, rank: int | None = None) -> int:
        """For adapters: `len` in their form, or the length of a whole pass. It is the same on every rank."""
        limits = []
        for reader, own in zip(self.readers, self._forms_for(form), strict=True):
            limits.append(math.inf if reader.options.num_epochs is None else reader.count(own, whole, rank=0))
        length = self._draws.length(0 if whole else self._start, limits)
        if length is None:
            raise TypeError("A mix of readers with num_epochs=None has no length.")
        steps, rest = divmod(length, self._draws_per_step(form))
        return steps + (rest > 0 and self.options.last_batch != "drop")

    def _draw(self) -> Any:
        if self._limits is None:
            self._limits = list(map(_limit, self.readers, self._forms))
        chosen = self._draws[self._start + sum(self._taken)]
        if self._taken[chosen] >= self._limits[chosen]:
            raise StopIteration
        item = self.readers[chosen].take(self._forms[chosen])
        self._taken[chosen] += 1
        return (
            _in_order(item, self._names) if isinstance(item, Record) and item._fields != self._names else item
        )

    def _draw_batch(self, form: Form) -> Any:
        size = self._draws_per_step(form)
        with suppress(StopIteration):
            while len(self._rows) < size:
                self._rows.append(self._draw())
        if not self._rows or (len(self._rows) < size and self.options.last_batch == "drop"):
            raise StopIteration
        batch, self._rows = batch_of(self._rows, self, form), []
        return batch

    def _batches_rows(self, form: Form) -> bool:
        return form.batched and not self.batched_output

    def _draws_per_step(self, form: Form) -> int:
        return (form.batch_size or 1) if self._batches_rows(form) else 1

    def _forms_for(self, form: Form) -> list[Form]:
        if form is self.form or self._batches_rows(form):
            return [reader.form for reader in self.readers]
        return [
            form._replace(batch_size=form.batch_size or reader.form.batch_size) for reader in self.readers
        ]

    def _load(self, states: Sequence[Mapping[str, Any]], drawn: int) -> None:
        for reader, state in zip(self.readers, states, strict=True):
            reader.load_state_dict(state)
        self._begin_here(drawn)

    def _begin_here(self, drawn: int) -> None:
        for reader in self.readers:
            if reader.steps_consumed:  # So that it counts its steps from here too.
                reader.load_state_dict(reader.state_dict(reader.steps_consumed))
        self._start, self.steps_consumed = drawn, 0
        self._taken = [0] * len(self.readers)
        self._rows, self._limits, self._ended = [], None, None


def _in_order(item: Record, names: tuple[str, ...]) -> Record:
    """Readers may order their fields differently, and a tuple may be unpacked."""
    ordered = record_type(names)(**item._asdict())
    vars(ordered).update(vars(item))
    return ordered


def _limit(reader: Readable, form: Form) -> float:
    """The items of rank 0, which has the fewest. One more would let this rank's mix run on for many steps."""
    try:
        return reader.count(form, rank=0)
    except TypeError:
        return math.inf


def _check(readers: Sequence[Readable], weights: Sequence[float]) -> None:
    if len(set(map(id, readers))) < max(2, len(readers)):
        raise ValueError("A mix needs two or more readers, each of them once.")
    if len(weights) != len(readers):
        raise ValueError(f"There are {len(readers)} readers, but {len(weights)} probabilities.")
    if not (all(0 <= weight < math.inf for weight in weights) and any(weights)):
        raise ValueError(f"Probabilities must be finite, 0 or more, and not all 0, but are {weights}.")
    first = _traits(readers[0])
    for number, reader in enumerate(readers):
        for name, value in _traits(reader).items():
            if value != first[name]:
                raise ValueError(
                    f"All readers must have the same {name}, but reader 0 has {first[name]} "
                    f"and reader {number} has {value}."
                )


def _traits(reader: Readable) -> dict[str, Any]:
    fields, ngram = reader.schema.fields, reader.ngram
    return {
        "batched_output": reader.batched_output,
        "schema": {name: f"{field.dtype_name}[{len(field.shape)}-d]" for name, field in fields.items()},
        "ngram": ngram and {at: set(ngram.get_field_names_at_timestep(at)) for at in ngram.offsets},
        "pad": dict(reader.options.pad or {}).keys(),
    }


def _common_field(fields: Sequence[UnischemaField]) -> UnischemaField:
    sizes = zip(*(field.shape for field in fields), strict=True)
    shape = tuple(size[0] if len(set(size)) == 1 else None for size in sizes)
    return fields[0]._replace(shape=shape, nullable=any(field.nullable for field in fields))
