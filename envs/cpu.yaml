# `conda env create --file envs/cpu.yaml`, or the same with mamba or micromamba.
name: shortcut-probe
channels: [conda-forge]
dependencies:
  - python=3.11
  - pytorch-cpu>=2.6
  - pip
  - pip: ["--editable .."]
