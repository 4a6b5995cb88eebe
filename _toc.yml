format: jb-book
root: book/index
parts:
  - caption: The report
    chapters:
      - file: book/runs/report-methods
      - file: book/runs/report-drm
      - file: book/runs/report-matchdg
      - file: book/runs/discrepancies
      - file: book/runs/report-beyond
      - file: book/runs/report-limitations
  - caption: Notebooks on DRM
    chapters:
      - file: book/runs/colored-mnist
      - file: book/runs/correlation-shift
      - file: book/runs/celeba
      - file: book/runs/domainbed
      - file: book/runs/explanations
      - file: book/runs/drm-controls
      - file: book/runs/why-drm
  - caption: Notebooks on MatchDG
    chapters:
      - file: book/runs/slab
      - file: book/runs/rotations
      - file: book/runs/match-quality
      - file: book/runs/pacs
      - file: book/runs/chest-xrays
      - file: book/runs/lenet
      - file: book/runs/chars74k
      - file: book/runs/why-matchdg
  - caption: Further notebooks
    chapters:
      - file: book/runs/live
      - file: book/runs/crossover
      - file: book/runs/balancing
      - file: book/runs/real-shortcuts
      - file: book/runs/findings
  - caption: Reference
    chapters:
      - file: book/methods/drm
      - file: book/methods/matchdg
      - file: book/methods/baselines
      - file: book/methods/rivals
      - file: book/related
      - file: book/data
      - file: book/runs/claims
      - file: book/runs/audit
      - file: book/tables
      - file: book/references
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
  - caption: Your own problem
    chapters:
      - file: book/choosing
      - file: book/runs/own-data
      - file: book/guide/own-data
      - file: book/guide/own-files
      - file: book/guide/own-models
      - file: book/runs/own-method
      - file: book/guide/own-method
      - file: book/runs/own-loop
      - file: book/guide/own-loop
