site_name: Tandem
strict: true
use_directory_urls: false
hooks: [docs/site_files.py]
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another site
validation:
  anchors: warn
  unrecognized_links: warn
  omitted_files: warn
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            members_order: source
            merge_init_into_class: true
            filters: ["!^_"]
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}  # it cannot see a module's fields
            extensions: [docs/site_examples.py]
nav:
  - README.md
  - Starting:
      - docs/algorithms.md
      - docs/coming-from.md
      - docs/settings-files.md
      - docs/run-folder.md
      - docs/diagnostics.md
  - Your simulator:
      - docs/environments.md
      - docs/checking.md
      - docs/actions.md
      - docs/masks.md
      - docs/signals.md
      - docs/rare-rewards.md
      - docs/suites.md
  - Your plant:
      - docs/from-logs.md
      - docs/datasets.md
      - docs/limits.md
      - docs/objectives.md
      - docs/own-loop.md
      - docs/evidence.md
      - docs/deploying.md
  - Several agents:
      - docs/teams.md
      - docs/games.md
  - More speed:
      - docs/subprocesses.md
      - docs/compiled-environments.md
      - docs/batched-simulators.md
      - docs/clusters.md
  - Research:
      - docs/sweeps-and-plots.md
      - docs/studies.md
      - docs/trackers.md
      - docs/optuna.md
      - docs/own-algorithm.md
  - Reference:
      - docs/settings.md
      - docs/api.md
      - docs/api-builder.md
      - docs/benchmarks.md
      - docs/architecture.md
      - CONTRIBUTING.md
