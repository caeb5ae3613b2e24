site_name: Headstart
site_description: Make a deep RL agent learn a new task sooner by reusing what is at hand, and measure whether that helped.
site_dir: build/manual
use_directory_urls: false # so that the built manual also opens from disk
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Tutorials:
      - tutorial.md
      - tutorial-rule.md
  - How to:
      - choosing.md
      - sources.md
      - envs.md
      - studies.md
      - tuning.md
      - reports.md
      - agents.md
  - Reference:
      - reference/commands.md
      - reference/api.md
      - settings.md
      - reference/defaults.md
      - methods.md
      - run-folder.md
  - Evidence:
      - results.md
      - performance.md
  - Contributing:
      - architecture.md
      - adding-a-method.md
