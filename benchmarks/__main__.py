"""Run every comparison with a peer, or those named: `python -m benchmarks sparse`."""

import importlib
import pkgutil
import sys

from . import peers

print("| Job | First call (s) | Warm (s) | Peer | Peer (s) | Speed-up | Accuracy |")
print("|---|---|---|---|---|---|---|")
for name in sys.argv[1:] or [m.name for m in pkgutil.iter_modules(peers.__path__)]:
    importlib.import_module(f"{peers.__name__}.{name}").main()
