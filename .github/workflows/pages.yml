name: pages

on:
  push:
    branches: [main]
    paths: ["harness/**", "matrices/**", "probes/**", "reports/**", ".github/workflows/pages.yml"]
  workflow_dispatch:

permissions: {}

# A deployment that has begun is left to finish.
concurrency:
  group: pages

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: read
      pages: read
    steps:
      - uses: actions/checkout@v5
        with:
          # The feed is dated by the last commit that changed the record.
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install what a site needs, which is not torch
        run: python -m pip install --constraint constraints.txt Jinja2 PyYAML packaging tabulate
      - id: pages
        uses: actions/configure-pages@v6
      - name: Build the site from the record
        env:
          PYTHONPATH: harness
          URL: ${{ steps.pages.outputs.base_url }}
        run: |
          SOURCE_DATE_EPOCH="$(git log -1 --format=%ct -- reports)"
          export SOURCE_DATE_EPOCH
          python -m probe_matrix site -o reports/site --url "$URL"
      - uses: actions/upload-pages-artifact@v5
        with:
          path: reports/site

  deploy:
    needs: build
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deployment.outputs.page_url }}
    steps:
      - id: deployment
        uses: actions/deploy-pages@v5
