#!/usr/bin/env bash
# Sets up .venv, takes the demo detector to a checked engine in out/, and draws what it finds in a picture.
# Arguments go to `detrt build`.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/environment.sh
activate_environment
install_detrt export
if ! python -c 'import cuda.bindings' 2>/dev/null; then # A Jetson's extras leave out CUDA, whose version varies.
  pip install --quiet "$(python -c 'from detrt.system import machine; print(machine.cuda_bindings_requirement())')"
fi

detrt plugin build || echo "Going on without the plugin." >&2
mkdir -p out
cd out
detrt build demo --json "$@" >build.json

# Where the engine has not run, its graph runs on the CPU.
model=$(python -c '
import json
import numpy as np
from detrt.detection.scenes import draw_scene
draw_scene(np.random.default_rng(7), side=512).image.save("shapes.png")
with open("build.json", encoding="utf-8") as file:
    built = json.load(file)
print(built["engine" if built["manifest"]["check"]["checked"] == "engine" else "swapped_onnx"])')
detrt detect --allow-host-code --save . -- "$model" shapes.png
echo "See out/shapes.boxes.jpg"
