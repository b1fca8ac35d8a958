#!/usr/bin/env bash
# Installs the last commit, as a wheel and from a git URL, each into a fresh environment outside the
# checkout, and uses it there.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

git clone --quiet "$root" clone
"${PYTHON:-python3}" -m pip wheel --quiet --no-deps --wheel-dir dist ./clone
for _ in $(seq 20); do printf 'Ada B-PER\nvisited O\nRome B-LOC\n\n'; done > tiny.conll

for source in dist/gspen-*.whl "git+file://$root"; do
  "${PYTHON:-python3}" -m venv --clear env
  env/bin/pip install --quiet --no-compile --constraint "$root/constraints.txt" "$source"
  # Every file must be installed, also py.typed and the templates.
  git -C clone/src ls-files gspen | (cd env/lib/*/site-packages && xargs ls > /dev/null)
  env/bin/gspen demo --json
  env/bin/gspen train tiny.conll --out tiny.gspen
  env/bin/gspen evaluate tiny.gspen tiny.conll | grep 'f1  *1.0000'
  if env/bin/gspen train tiny.conll --out other.gspen --encoder some/model 2> refusal; then exit 1; fi
  grep -F 'pip install ".[transformers]"' refusal
done
