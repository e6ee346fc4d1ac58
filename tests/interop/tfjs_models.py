"""The models that tfjs_models.js saves, each with what TF.js says of it."""

import hashlib
import os
import subprocess
from pathlib import Path

from daemons import ROOT

SCRIPT = Path(__file__).with_name("tfjs_models.js")


def saved_models() -> Path:
    """A folder for each model, made once for each version of the script."""
    folder = ROOT / "build/models" / f"tfjs-{hashlib.sha256(SCRIPT.read_bytes()).hexdigest()[:12]}"
    if not folder.exists():
        draft = folder.with_suffix(f".{os.getpid()}")
        env = {**os.environ, "NODE_PATH": str(ROOT / "build/tfjs/node_modules")}
        subprocess.run(["node", SCRIPT, draft], env=env, check=True, timeout=300)
        draft.rename(folder)
    return folder
