format: jb-book
root: book/index
parts:
  - caption: The findings
    chapters:
      - file: book/runs/discrepancies
      - file: book/runs/why-drm
      - file: book/runs/balancing
      - file: book/runs/real-shortcuts
      - file: book/runs/why-matchdg
      - file: book/runs/crossover
      - file: book/choosing
      - file: book/tables
      - file: book/runs/claims
      - file: book/runs/audit
      - file: book/experience
      - file: book/runs/findings
  - caption: The ideas
    chapters:
      - file: book/runs/live
      - file: book/methods/drm
      - file: book/methods/matchdg
      - file: book/methods/baselines
      - file: book/methods/rivals
      - file: book/related
      - file: book/data
  - caption: The DRM paper
    chapters:
      - file: book/runs/colored-mnist
      - file: book/runs/drm-controls
      - file: book/runs/explanations
      - file: book/runs/correlation-shift
      - file: book/runs/celeba
      - file: book/runs/domainbed
  - caption: The MatchDG report
    chapters:
      - file: book/runs/slab
      - file: book/runs/rotations
      - file: book/runs/match-quality
      - file: book/runs/lenet
      - file: book/runs/pacs
      - file: book/runs/chest-xrays
      - file: book/runs/chars74k
  - caption: Your own problem
    chapters:
      - file: book/runs/own-data
      - file: book/guide/own-data
      - file: book/guide/own-files
      - file: book/guide/own-models
      - file: book/runs/own-method
      - file: book/guide/own-method
      - file: book/runs/own-loop
      - file: book/guide/own-loop
  - caption: Manual
    chapters:
      - file: book/guide/install
      - file: book/guide/running
      - file: book/guide/notebooks
      - file: book/guide/sweeps
      - file: book/guide/records
      - file: book/guide/importing
      - file: book/guide/speed
      - file: book/api
      - file: book/references
