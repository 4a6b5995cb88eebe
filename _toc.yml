format: jb-book
root: book/index
parts:
  - caption: The ideas
    chapters:
      - file: book/runs/live
      - file: book/methods/drm
      - file: book/methods/matchdg
      - file: book/methods/baselines
      - file: book/data
  - caption: Results
    chapters:
      - file: book/runs/colored-mnist
      - file: book/runs/explanations
      - file: book/runs/correlation-shift
      - file: book/runs/domainbed
      - file: book/runs/slab
  - caption: Manual
    chapters:
      - file: book/guide/running
      - file: book/guide/records
      - file: book/guide/speed
      - file: book/api
      - file: book/references
