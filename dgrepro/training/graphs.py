"""Updates as CUDA graphs. A small step is over on a card long before Python has launched its kernels."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from dgrepro.methods import Batch, Method, alignment, corrected, csd, matches, pooled, two_phase
from dgrepro.methods.extractor import Extractor

# Within an epoch these launch the same kernels at every step: they read neither `step` nor `rng`, and change
# their state in place. A subclass may do otherwise, so it does not count.
STEADY = {
    *(Method, Extractor, corrected.Weights, corrected.Offset, alignment.CORAL, alignment.MMD, csd.CSD),
    *(matches.TableERM, matches.TableIRM, matches.RandMatch, matches.PerfMatch),
    *(two_phase.Phase1, two_phase.PerfectPhase1, two_phase.MatchDG, two_phase.MDGHybrid),
    *(pooled.PooledERM, pooled.MMD, pooled.CORAL, pooled.ConditionalMMD, pooled.ConditionalCORAL),
    *(pooled.DANN, pooled.ConditionalDANN),
}
# Input values of a batch. A graph keeps a step's memory to itself, and a larger step fills the card anyway.
LARGEST = 2**22


class Replayer:
    """Takes a steady method's steps, with the same results as calling its ``update``."""

    def __init__(self, method: Method) -> None:
        self._method = method
        self._graph: torch.cuda.CUDAGraph | None = None

    def updates(self, batches: Iterable[Batch]) -> Iterator[Tensor]:
        """An epoch's losses. Its first step sets up cuDNN and the optimizer, and its second is recorded."""
        usual, inputs, loss = None, list[Tensor](), None
        for batch in batches:
            layout = batch.anchors, [tensor.shape for tensor in _tensors(batch)]
            if layout != usual or batch.x.numel() > LARGEST:
                usual = usual or layout
                yield self._method.update(batch)
                continue
            if loss is None:
                batch = _copy(batch)
                inputs, loss = _tensors(batch), self._record(batch)
            else:
                for kept, new in zip(inputs, _tensors(batch), strict=True):
                    kept.copy_(new)
            assert self._graph is not None
            self._graph.replay()
            yield loss.clone()

    def _record(self, batch: Batch) -> Tensor:
        """``torch.cuda.graph`` would also wait for the card and empty its cache, in every epoch."""
        graph, main, side = torch.cuda.CUDAGraph(), torch.cuda.current_stream(), _stream(batch.x.device)
        groups = [group for each in self._method.optimizers.values() for group in each.param_groups]
        side.wait_stream(main)
        with torch.cuda.stream(side):
            # It must share the last graph's pool: freeing that one frees cuBLAS's workspace, which both use.
            graph.capture_begin(self._graph.pool() if self._graph else None, "thread_local")
            try:
                for group in groups:  # fused Adam always is, but it checks, and would warn if this stayed on
                    group["capturable"] = True
                loss = self._method.update(batch)
            finally:
                for group in groups:
                    group["capturable"] = False
                graph.capture_end()
        main.wait_stream(side)
        self._graph = graph
        return loss


@cache
def _stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _tensors(batch: Batch) -> list[Tensor]:
    own = [value for value in vars(batch).values() if isinstance(value, Tensor)]
    return own + (_tensors(batch.pooled) if batch.pooled else [])


def _copy(batch: Batch) -> Batch:
    own = {name: value.clone() for name, value in vars(batch).items() if isinstance(value, Tensor)}
    return replace(batch, **own, pooled=batch.pooled and _copy(batch.pooled))  # type: ignore[arg-type]
