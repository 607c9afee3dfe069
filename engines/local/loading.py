"""Builds the engines of one device from their options."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import msgspec
import structlog
import torch
from rich.console import Console
from rich.markup import escape
from rich.progress import track

from outrider.draft.controller import Controller, Forced, Measured
from outrider.draft.speculator import Speculator
from outrider.engines.local.drafter import Drafter
from outrider.engines.local.engine import Engine
from outrider.engines.local.kernels.choice import choose_kernels, default_threads
from outrider.engines.local.kernels.interface import BLOCK, Kernels
from outrider.engines.local.kv.cache import KvCache
from outrider.engines.local.kv.pool import BlockPool, Budget
from outrider.engines.local.kv.prefix import PrefixIndex
from outrider.engines.local.kv.storage import KvStorage, block_bytes
from outrider.engines.local.models.architecture import read_architecture
from outrider.engines.local.models.checkpoint import Checkpoint
from outrider.engines.local.models.llama import Llama
from outrider.engines.local.pages import trim_heap
from outrider.engines.local.runner import Runner
from outrider.engines.local.scheduler import Scheduler
from outrider.engines.local.text.template import ChatTemplate
from outrider.engines.local.text.tokenizer import Tokenizer
from outrider.engines.wire.errors import SetupError
from outrider.engines.wire.options import LocalModel, Weights
from outrider.engines.wire.worker import Loaded

log = structlog.get_logger()


class Served(msgspec.Struct, frozen=True):
    about: Loaded
    options: LocalModel
    tokenizer: Tokenizer
    template: ChatTemplate
    engine: Engine


class Blueprint:
    """A model's checkpoints, checked before any weights are loaded so that a mistake shows at once."""

    def __init__(self, options: LocalModel) -> None:
        self.options = options
        drafts = [options.draft] if options.draft and options.speculate in ("auto", "draft") else []
        self.checkpoints = [Checkpoint(name) for name in (options.path, *drafts)]
        self.shapes = [read_architecture(checkpoint) for checkpoint in self.checkpoints]
        self.tokenizer = Tokenizer(self.checkpoints[0])
        self.template = ChatTemplate(self.checkpoints[0])
        for draft in self.checkpoints[1:]:
            if Tokenizer(draft).vocabulary() != self.tokenizer.vocabulary():
                raise SetupError(f"draft {draft.name} and {options.path} have different tokenizers")
        for checkpoint, shape in zip(self.checkpoints, self.shapes, strict=True):
            if shape.vocabulary < self.tokenizer.size:
                sizes = f"{self.tokenizer.size} tokens, but its vocab_size is {shape.vocabulary}"
                raise SetupError(f"the tokenizer of checkpoint {checkpoint.name} has {sizes}")


def load(models: Mapping[str, LocalModel]) -> dict[str, Served]:
    blueprints = {name: Blueprint(options) for name, options in models.items()}
    threads = max(options.threads or 0 for options in models.values()) or default_threads()
    torch.set_num_threads(threads)
    named = [options.device for options in models.values() if options.device != "auto"]
    kernels = choose_kernels(named[0] if named else "auto", threads)
    sizes = [options.kv_bytes for options in models.values()]
    # A GPU's pools cannot hand memory back, so there each has its own.
    builder = Builder(kernels, Budget(max(sizes) if kernels.device.type == "cpu" else sum(sizes)))
    for blueprint in blueprints.values():
        builder.models(blueprint)
    trim_heap()
    torch.set_num_threads(1 if kernels.has_own_threads else threads)
    return {name: builder.serve(name, blueprint) for name, blueprint in blueprints.items()}


class Builder:
    """Builds engines from what the models on one device share: kernels, a KV budget, and weights."""

    def __init__(self, kernels: Kernels, budget: Budget) -> None:
        self._kernels = kernels
        self._budget = budget
        self._models: dict[tuple[object, Weights], Llama] = {}

    def models(self, blueprint: Blueprint) -> list[Llama]:
        """The target and its draft. A checkpoint is loaded the first time that it is asked for."""
        weights, models = self._weights(blueprint), []
        for checkpoint, shape in zip(blueprint.checkpoints, blueprint.shapes, strict=True):
            if (key := (checkpoint.folder, weights)) not in self._models:
                self._models[key] = Llama(checkpoint, shape, self._kernels, weights, _progress(checkpoint))
            models.append(self._models[key])
        return models

    def serve(self, name: str, blueprint: Blueprint, index: PrefixIndex | None = None) -> Served:
        options, weights = blueprint.options, self._weights(blueprint)
        dtype = torch.float32 if weights == "fp32" else torch.bfloat16
        size = block_bytes(blueprint.shapes, dtype)
        blocks = options.kv_bytes // size
        context = _context(name, blueprint, blocks, size)
        try:
            storage = KvStorage(blueprint.shapes, dtype, blocks, self._kernels.device)
        except (OSError, OverflowError, torch.OutOfMemoryError):
            raise SetupError(f"kv_memory of {name} is {options.kv_memory}: more than there is") from None
        cache = KvCache(BlockPool(self._budget, blocks, size, storage.give_back), index or PrefixIndex())
        target, *drafts = (
            Runner(model, self._kernels, tensor, context, blueprint.tokenizer.size)
            for model, tensor in zip(self.models(blueprint), storage.caches, strict=True)
        )
        drafter = Drafter(drafts[0], cache) if drafts else None
        controller = _controller(options, target, drafts[0] if drafts else None)
        speculator = Speculator(controller, drafter) if controller else None
        engine = Engine(target, cache, Scheduler(cache, options.max_running), speculator, drafter)
        draft = options.draft if drafts else None
        about = Loaded(name, options.path, draft, weights, self._kernels.name, options.speculate, context)
        return Served(about, options, blueprint.tokenizer, blueprint.template, engine)

    def _weights(self, blueprint: Blueprint) -> Weights:
        return blueprint.options.weights or ("int8" if self._kernels.device.type == "cpu" else "bf16")


def _context(name: str, blueprint: Blueprint, blocks: int, size: int) -> int:
    stated = blueprint.shapes[0].context
    if not blocks:
        given = blueprint.options.kv_memory
        raise SetupError(f"kv_memory of {name} is {given}, less than one block of {size} bytes")
    if blocks * BLOCK < stated:
        needed = -(-stated // BLOCK * size // 2**20)
        log.warning(
            "the KV pool is too small for the model's context, so the context limit is lowered",
            model=name,
            context=blocks * BLOCK,
            full_context=stated,
            kv_memory_needed=f"{needed}MiB",
        )
    return min(stated, blocks * BLOCK)


def _controller(options: LocalModel, target: Runner, draft: Runner | None) -> Controller | None:
    if options.speculate == "auto":
        return Measured(target.cost, draft.cost if draft else None)
    return None if options.speculate == "off" else Forced(lookup=options.speculate == "lookup")


def _progress(checkpoint: Checkpoint) -> Callable[[range], Iterable[int]]:
    """A bar on a terminal, and log lines elsewhere."""

    def logged(layers: range) -> Iterator[int]:
        for layer in layers:
            if layer % 12 == 0:
                log.info("loading", checkpoint=checkpoint.name, progress=f"{layer / len(layers):.0%}")
            yield layer

    if not (console := Console(stderr=True)).is_terminal:
        return logged
    return lambda layers: track(layers, f"Loading {escape(checkpoint.name)}", console=console)
