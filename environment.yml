# The build's libraries and tools for conda users:
#   conda env create -f environment.yml && conda activate ampscope && make demo
name: ampscope
channels:
  - conda-forge
dependencies:
  - cxx-compiler
  - cmake>=3.25
  - ninja
  - make
  - ccache
  - pkg-config
  - python>=3.10
  - pip
  - fmt
  - sqlite
  - cli11
  - simdjson
  - isa-l
  - libarchive
  - protobuf-c
  - re2
  - libutf8proc
  - libjpeg-turbo
  - gtest
  - gmock
  - benchmark
