title: Rerunning DRM and MatchDG
author: the dgrepro authors
copyright: ""
only_build_toc_files: true
exclude_patterns: [".*", _build, notebooks]
# papermill has executed the notebooks already: see dgrepro/book/build.py.
execute: {execute_notebooks: "off", stderr_output: remove}
parse:
  myst_enable_extensions: [amsmath, colon_fence, deflist, dollarmath]
bibtex_bibfiles: [book/references.bib]
sphinx:
  extra_extensions:
    [sphinx.ext.autodoc, sphinx.ext.napoleon, sphinx.ext.viewcode, sphinx-mathjax-offline, dgrepro.book.pages]
  recursive_update: true
  config:
    html_theme_options:
      navbar_persistent: [] # or there is a second search bar, and no menu on phones
      footer_content_items: []
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_js_files: [[book.js, {defer: defer}]]
    html_context: {default_mode: auto}
    smartquotes: false # they would not reach a notebook's computed sentences, which stand among the prose
    myst_heading_anchors: 3
    search_leads_to: # the page that a search for these words puts first
      book/runs/colored-mnist: [DRM Table 3, Colored MNIST]
      book/runs/correlation-shift: [DRM Table 1, dSprites, 3DShapes]
      book/runs/celeba: [CelebA]
      book/runs/domainbed: [DRM Table 2, DomainBed]
      book/runs/slab: [slab]
      book/runs/rotations: [Rotated MNIST, Fashion-MNIST]
      book/runs/lenet: [LeNet]
      book/runs/pacs: [PACS]
      book/runs/chest-xrays: [chest X-rays]
      book/runs/chars74k: [Chars74K]
    nb_merge_streams: true
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
    bibtex_reference_style: author_year
    bibtex_default_style: plain
    autodoc_member_order: bysource
    autodoc_typehints: none
    napoleon_use_ivar: true
