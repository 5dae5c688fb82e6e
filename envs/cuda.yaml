# `conda env create --file envs/cuda.yaml`, or the same with mamba or micromamba.
# On a login node with no GPU, put CONDA_OVERRIDE_CUDA=12.9 (or your driver's version) before it.
name: shortcut-probe
channels: [conda-forge]
dependencies:
  - python=3.11
  - pytorch-gpu>=2.6
  - pip
  - pip: ["--editable .."]
