#!/usr/bin/env bash
# Start or end a one-machine Ray head on loopback, for `ray job submit`.
set -euo pipefail
cd "$(dirname "$0")/../.."
state=.reap
mkdir -p "$state"

# A process id can be reused, so check that it is still our head.
running() {
  [[ -f $state/head.pid ]] && ps -o args= -p "$(cat $state/head.pid)" | grep -q reap_ray.runtime.node
}

case ${1:-} in
  up)
    if running; then
      echo "The head is already running."
      exit
    fi
    # Jobs inherit this PATH, and their first line looks for `reap` on it.
    PATH="$PWD/.venv/bin:$PATH" PYTHONUNBUFFERED=1 \
      nohup python -m reap_ray.runtime.node --head >"$state/head.log" 2>&1 </dev/null &
    echo $! >"$state/head.pid"
    until grep -qs "Ray runtime started" "$state/head.log"; do
      if ! kill -0 $! 2>/dev/null; then
        cat "$state/head.log" >&2
        exit 1
      fi
      sleep 0.5
    done
    echo "The head is up. Try: .venv/bin/ray job submit jobs/quickstart.yaml"
    ;;
  down)
    if running; then
      kill "$(cat $state/head.pid)"
      while running; do sleep 0.5; done
    fi
    rm -f "$state/head.pid" "$state/head.log"
    echo "The head is down."
    ;;
  *)
    echo "usage: $0 up|down" >&2
    exit 2
    ;;
esac
