# Sourced by the other scripts, from the checkout's root.

# Makes .venv if need be, and activates it.
activate_environment() {
  local system=() python
  # .python-version names the newest Python for which ONNX Runtime and TensorRT have builds.
  python=$(command -v "python$(<.python-version)") || python=python3
  if [[ -e /etc/nv_tegra_release ]]; then
    python=python3 system=(--system-site-packages) # JetPack's TensorRT is a package of the system's Python.
  fi
  [[ -x .venv/bin/pip ]] || "${PYTHON:-$python}" -m venv "${system[@]}" .venv
  export PATH="$PWD/.venv/bin:$PATH"
  # Modules are compiled when they are first imported. If the result were not kept, as many containers ask, every
  # process would compile torch and transformers again.
  unset PYTHONDONTWRITEBYTECODE
  [[ -x .venv/bin/cmake ]] || pip install --quiet --no-compile cmake
}

# Installs detrt with the given extras, and with the TensorRT that suits the machine.
install_detrt() {
  local extras=$1 stamp
  if [[ -e /etc/nv_tegra_release ]]; then
    : # JetPack has its own.
  elif ! nvidia-smi >/dev/null 2>&1; then
    extras+=,rtx
  elif nvidia-smi | grep -q 'CUDA Version: 12'; then
    extras+=,cu12
  else
    extras+=,cu13
  fi
  stamp=.venv/installed-$({ echo "$extras" && cat pyproject.toml; } | sha256sum | cut -c1-16)
  if [[ ! -e $stamp ]]; then
    echo "Installing detrt[$extras] into .venv" >&2
    pip install --quiet --no-compile --editable ".[$extras]"
    touch "$stamp"
  fi
}
