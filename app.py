"""What a Space runs, and `make run`."""

import sys

if sys.argv[1:2] != ["report"]:
    import spaces  # noqa: F401 (ZeroGPU needs it imported before anything touches CUDA)

from tokenglass.ui.command import main

if __name__ == "__main__":
    main()
