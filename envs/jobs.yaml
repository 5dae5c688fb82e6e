# What each job runs in under `snakemake --sdm conda`. The package itself is the one that started Snakemake.
# conda takes a GPU build of PyTorch where it sees a GPU, or where CONDA_OVERRIDE_CUDA names a version.
channels: [conda-forge]
dependencies:
  - python=3.11
  - pytorch>=2.6
  - pip
  - pip:
      - accelerate>=1.16
      - chardet>=7.7
      - concept-erasure>=0.2.4
      - datasets>=4
      - filelock>=3.18
      - huggingface-hub>=2
      - jinja2>=3.1
      - joblib>=1.4
      - matplotlib>=3.9
      - numpy>=2
      - pandas>=2
      - peft>=0.18
      - pillow>=11
      - polars>=2
      - protobuf>=5
      - pyarrow>=21
      - pydantic>=2.12
      - python-calamine>=0.4
      - pyyaml>=6
      - regex>=2024.4
      - safetensors>=0.5
      - scikit-learn>=1.6
      - scipy>=1.14
      - seaborn>=0.13
      - sentencepiece>=0.2
      - tabulate>=0.9
      - threadpoolctl>=3.5
      - tokenizers>=0.22
      - tqdm>=4.66
      - transformers>=5.27,<6
