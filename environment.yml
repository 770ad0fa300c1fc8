# conda-forge supplies Python, make and a C compiler; pip supplies the pinned GPU packages.
# From the repository's root: micromamba create -f environment.yml (or: conda env create)
name: gpu-memory
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pip
  - make
  - c-compiler
  - pip:
      - -c constraints.txt
      - -e .[dev]
