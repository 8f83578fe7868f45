site_name: gputensor
site_dir: build/site
strict: true
use_directory_urls: false
hooks: [docs/front_page.py]
exclude_docs: |
  *.py
  __pycache__/
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - Using it: [guide.md, drop-in.md, products.md, linear-algebra.md, cupy.md, faults.md]
  - SciPy: [scipy.md, scipy-filters.md, scipy-geometry.md, scipy-signal.md, scipy-sparse.md]
  - Training: [gradients.md, nn.md, attention.md, replay.md]
  - With other libraries: [array-api.md, libraries.md, dask.md, interop.md]
  - Reference: [reference.md, functions.md, differences.md, limits.md, performance.md, performance-rows.md, architecture.md, drivers.md]
