# These hooks use the tools of the `lint` extra, so their versions are those that `.ci/run` checks with.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --force-exclude
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: ruff format --check --force-exclude
        language: system
        types_or: [python, pyi]
      - id: cython-lint
        name: cython-lint
        entry: cython-lint
        language: system
        files: \.(pyx|pxd|pxi)$
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        files: ^(fsmcore|src)/.*\.pyi?$
        pass_filenames: false
