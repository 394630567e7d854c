"""An Adam that can also step on the CPU of a ZeroGPU Space."""

import torch


class Adam(torch.optim.Adam):
    """torch's step first asks CUDA whether a graph is being captured, even for weights on the CPU.

    Outside a ZeroGPU worker that raises an error. No step here is ever captured, so the question is left out.
    """

    def _accelerator_graph_capture_health_check(self) -> None:
        pass

    def _cuda_graph_capture_health_check(self) -> None:  # its name in earlier versions of torch
        pass
