site_name: Fadeline
site_description: Federated learning over fading wireless links under a deadline
strict: true
use_directory_urls: false
hooks: [mkdocs_hooks.py]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, search.highlight]

markdown_extensions: [pymdownx.highlight, pymdownx.superfences, tables, toc]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            members_order: source
            merge_init_into_class: true
            filters: ["!^_"]

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Research:
      - Comparing methods: comparing.md
      - Schemes: schemes.md
      - Writing your own part: parts.md
      - Baselines and their sources: baselines.md
      - Power and energy: energy.md
      - Stepping and learned policies: stepping.md
      - Compression, selection and round length: levers.md
      - Learning algorithms: algorithms.md
      - Privacy, attacks and personal models: privacy.md
      - Data and models: data.md
      - Studies: studies.md
  - The radio:
      - The model: model.md
      - Real radios: radio.md
      - OFDMA: ofdma.md
      - Over the air: aircomp.md
      - Antennas, surfaces and NOMA: antennas.md
      - Moving clients and real sites: places.md
      - Cells, tiers and gossip: topologies.md
      - Late updates: buffered.md
      - 5G NR and the downlink: nr.md
  - Deployment:
      - Planning: planning.md
      - Flower: flower.md
  - Results:
      - The league: league.md
      - The paper, reproduced: reproduction.md
      - Performance: performance.md
  - Reference:
      - Scenario keys: scenarios.md
      - Python names: reference.md
      - Architecture: architecture.md
      - Contributing: CONTRIBUTING.md
      - Changelog: CHANGELOG.md
