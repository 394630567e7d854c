"""Records a text, after continuing it if that is asked for."""

from dataclasses import dataclass

from tokenglass.runtime.adapters.adapter import Adapter, base_of
from tokenglass.runtime.attention.capture import Capture, capture
from tokenglass.runtime.attention.checking import least_bytes
from tokenglass.runtime.base.tasks import Progress, Task
from tokenglass.runtime.generation.prompts import Encoded
from tokenglass.runtime.generation.sampling import GREEDY, generate, working_bytes
from tokenglass.runtime.interventions.applying import intervening
from tokenglass.runtime.interventions.kinds import Intervention
from tokenglass.runtime.models.jobs import Workload
from tokenglass.runtime.models.model import Model
from tokenglass.runtime.models.network import Network
from tokenglass.runtime.text.tokens import Source


@dataclass(frozen=True)
class AnalyzeJob:
    model: str
    encoded: Encoded
    sources: tuple[Source, ...]
    adapter: Adapter
    interventions: tuple[Intervention, ...]
    compare: bool
    max_new_tokens: int
    known: int = 0  # the first tokens, which an earlier run has recorded

    @property
    def passes(self) -> int:
        return 2 if self.interventions or self.compare else 1

    def workload(self, model: Model) -> Workload:
        # Recording copies each layer to the CPU, which takes several times as long as the pass.
        tokens = len(self.encoded) + self.max_new_tokens
        copies = 2.5 * self.passes * least_bytes(model, tokens) if model.on_cpu else 0
        peak = working_bytes(model, tokens) + copies
        return Workload(self.max_new_tokens + 10 * self.passes, 4 * tokens * self.passes, peak)

    def run(self, network: Network) -> Task[list[Capture]]:
        encoded = self.encoded
        if self.max_new_tokens:
            with self.adapter.active(network), intervening(network, self.interventions):
                (ids,) = yield from generate(
                    network, [encoded], GREEDY, self.max_new_tokens, message="Continuing the text"
                )
            encoded = encoded.extended(ids)
        yield Progress(f"Recording {len(encoded):,} tokens")
        captures = [capture(network, encoded, self.adapter, self.interventions, self.known)]
        if self.passes > 1:
            yield Progress("Recording the same tokens for comparison")
            captures.append(capture(network, encoded, self.baseline_adapter, (), self.known))
        return captures

    @property
    def baseline_adapter(self) -> Adapter:
        return self.adapter if self.interventions else base_of(self.model)
