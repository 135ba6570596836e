#!/usr/bin/env bash
# Five seeds of three team algorithms on a battle of three against three, ending in a plot of win rates.
# Stop it however you like: run again, it skips what is finished and resumes the rest.
# Flags go to every sweep, e.g. `bash examples/team_study.sh --steps 50_000`. Needs the jaxmarl extra.
set -euo pipefail

for algorithm in qmix vdn mappo; do
    tandem sweep "$algorithm" jaxmarl/smax-3m --config "$(dirname "$0")/team_study.yaml" \
        --seeds 5 --out "runs/study/$algorithm" --resume "$@"
done
tandem plot runs/study --metric eval/won --out runs/study/wins.png
