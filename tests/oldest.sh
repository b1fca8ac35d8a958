#!/usr/bin/env bash
# Runs a selection of the tests with every dependency at its lower bound. The transformers extra
# raises the bound on torch, so it has an environment of its own. Both are kept in the given folder.
set -euo pipefail
mkdir -p "$1"
folder=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."
export OMP_NUM_THREADS=1 NUMBA_CACHE_DIR=$folder/numba

# Usage: install NAME [EXTRA]
install() {
  local env=$folder/$1
  "${PYTHON:-python3}" -m venv "$env"
  "$env/bin/python" tests/lower_bounds.py "${@:2}" > "$env/constraints.txt"
  "$env/bin/pip" install --quiet --no-compile --constraint "$env/constraints.txt" \
    --editable ".[test${2:+,$2}]"
}

run_tests() {
  "$folder/$1/bin/python" -m pytest --quiet --disable-warnings "${@:2}"
}

install core
run_tests core \
  tests/cli/test_commands.py \
  tests/cli/test_start.py \
  tests/encoders/test_cache.py \
  tests/encoders/test_columns.py \
  tests/encoders/tokens/test_flair_files.py \
  tests/experiments/test_label_set_studies.py::test_bibtex_is_downloaded_once_and_finished_runs_are_skipped \
  tests/experiments/test_studies.py::test_the_demo_reports_four_models_and_saves_a_picture \
  tests/formats \
  tests/kernels/test_vector.py \
  tests/kernels/test_vector_matrix.py \
  tests/layers/test_crf.py::test_marginals_and_the_best_paths_match_enumeration \
  tests/layers/test_crf.py::test_the_usual_case_takes_the_short_way \
  tests/layers/test_onnx.py \
  tests/layers/test_recording.py \
  tests/layers/test_transforms.py \
  tests/oracles/test_grid.py \
  tests/report \
  tests/rows/test_classifier.py::test_a_grid_search_over_a_pipeline_in_two_processes_finds_the_better_recipe \
  tests/rows/test_fused.py \
  tests/sequence/test_inference_by_rows.py \
  tests/solvers/test_checks_in_kernels.py \
  tests/storage/test_container.py \
  tests/storage/test_released.py \
  tests/test_graph.py \
  tests/test_matrices.py

install transformers transformers
# Two released pickles hold objects of a later scikit-learn or NumPy, which earlier ones cannot use.
run_tests transformers -k 'not base-logistic.pkl and not energy-class.pkl' \
  tests/encoders/test_hub_files.py \
  tests/encoders/test_images.py \
  tests/encoders/test_text.py \
  tests/encoders/tokens/test_transformer.py \
  tests/storage/test_each_release.py
