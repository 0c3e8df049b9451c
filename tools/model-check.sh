#!/usr/bin/env bash
# Searches every state of tests/model/recovery.pml, and then sees it fail without each rule.
set -euo pipefail
cd "$(dirname "$0")/.."
mkdir -p target/model
cp tests/model/recovery.pml target/model
cd target/model

for broken in 0 1 2 3 4 5; do
  spin -DBROKEN=$broken -a recovery.pml
  cc -O2 -w -DSAFETY -DNOREDUCE -o pan pan.c
  ./pan -E -w26 >result
  echo "BROKEN=$broken: $(grep -Eo 'errors: [0-9]+|[0-9.e+]+ states, stored' result | paste -sd ' ')"
  if [ $broken = 0 ]; then
    grep -q 'errors: 0' result
    if grep -Eq 'too small|not completed' result; then exit 1; fi
  else
    grep -q 'assertion violated' result
  fi
done
