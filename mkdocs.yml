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
  - index.md
  - tutorial.md
  - Using it:
      - transforms.md
      - arrays.md
      - callbacks.md
      - filters.md
      - signal.md
      - fuse.md
      - half-precision.md
      - plans.md
      - pytorch.md
      - torch-models.md
      - jax.md
      - export.md
      - distributed.md
      - examples.md
      - coming-from.md
  - Running it:
      - devices.md
      - cpu.md
      - hardware.md
      - performance.md
      - command-line.md
      - verification.md
      - benchmark.md
      - tuning.md
  - Look-up:
      - reference.md
      - limits.md
      - architecture.md
