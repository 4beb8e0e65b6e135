site_name: fusefft
site_description: FFTs that write their own kernels, behind SciPy's interface
strict: true

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            # The keywords that all transforms share are one **options in the source.
            docstring_options:
              warn_unknown_params: false
              warn_missing_types: false
              returns_multiple_items: false
              returns_named_value: false
            docstring_section_style: list
            members_order: __all__
            separate_signature: true
            show_root_toc_entry: false
            show_source: false

nav:
  - Start:
      - index.md
      - transforms.md
      - arrays.md
      - examples.md
  - Speed up a loop:
      - tutorial.md
      - fuse.md
      - callbacks.md
      - half-precision.md
      - plans.md
      - performance.md
  - Train a model:
      - pytorch.md
      - torch-models.md
      - jax.md
  - Signals:
      - signal.md
      - filters.md
  - Several devices:
      - distributed.md
  - Call it from C:
      - export.md
      - coming-from.md
  - Look-up:
      - reference.md
      - devices.md
      - limits.md
      - hardware.md
      - command-line.md
      - verification.md
      - benchmark.md
  - Internals:
      - architecture.md
      - cpu.md
      - tuning.md
