site_name: Isotach
use_directory_urls: false # so that the site opens from a folder
strict: true
theme:
  name: readthedocs
  highlightjs: false # which the browser would fetch from the internet
nav:
  - index.md
  - Tutorial: tutorial.md
  - Methods: [forecast.md, assimilation.md, maptyping.md, retrieval.md, downscaling.md, chain.md]
  - Running: [data.md, state.md, runs.md, sweeps.md]
  - Measurements: [results.md, performance.md]
  - Code: [extending.md, api.md, architecture.md]
validation:
  anchors: warn
plugins:
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: { warnings: false }
            docstring_section_style: list
            heading_level: 3
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
