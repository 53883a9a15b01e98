#!/bin/sh
# Usage: sh launcher.sh COMMAND [ARGUMENT...]
#
# Holds the app's stop signal back until drain-agent has drained. Nomad stops an allocation's leader first,
# but a restart signals the app at once, and sometimes the app alone.
#
# It needs only the shell's builtins. Its variables have a prefix, so as to overwrite none of the app's.
# The jobs beside this file each hold a copy without the comments, and a test keeps them in step.

[ $# -gt 0 ] || { echo "launcher: give the app's command as arguments" >&2; exit 2; }
drain_dir=${DRAIN_CONTROL_DIR:-$NOMAD_ALLOC_DIR/drain-agent}
drain_signal=${DRAIN_STOP_SIGNAL:-TERM}
drain_signal=${drain_signal#SIG}

# Opened for reading too, a FIFO never blocks, even with no agent behind it.
tell_agent() {
  [ -p "$drain_dir/commands" ] && echo "$1 launcher" 1<>"$drain_dir/commands"
}

# The agent holds this FIFO open until it is drained or dead.
read_until_drained() {
  exec 3<>"$drain_dir/draining" 4<"$drain_dir/draining" 3>&-
  read -r drain_line <&4
}

# A trapped signal ends `wait` early. This waits on, and returns the child's own status.
wait_for() {
  while drain_woken=; wait "$1" 2>/dev/null; set -- "$1" $?; do
    [ "$2" -gt 128 ] && [ "$drain_woken" ] || return "$2"
  done
}

wait_until_drained() {
  if command -v sleep >/dev/null && read -r drain_seconds <"$drain_dir/timeout"; then
    sleep $((drain_seconds + 1)) &
    drain_timer=$!
    (read_until_drained; kill -s KILL "$drain_timer") &
    wait_for "$drain_timer" && kill -s KILL $! && echo "launcher: gave up waiting for drain-agent" >&2
  else
    read_until_drained &
  fi
  wait_for $!
}

stop_app() {
  trap '' TERM INT "$drain_signal"
  drain_app=$!
  [ "$drain_app" ] || exit 143
  # `hold` keeps an agent that restarts from offering this app while it shuts down.
  [ -f "$drain_dir/hold" ] && echo held >"$drain_dir/hold"
  tell_agent drain && [ -p "$drain_dir/draining" ] && wait_until_drained
  kill -s "$drain_signal" "$drain_app" 2>/dev/null
  drain_woken=1
}

for drain_other in HUP QUIT USR1 USR2 ALRM WINCH TTIN TTOU; do
  trap "kill -s $drain_other \$drain_app 2>/dev/null; drain_woken=1" "$drain_other"
done
trap stop_app TERM INT "$drain_signal" || { echo "launcher: DRAIN_STOP_SIGNAL names no signal" >&2; exit 2; }

[ -s "$drain_dir/hold" ] && true >"$drain_dir/hold"
tell_agent resume

# `&` would give the app /dev/null as its input. It also ignores SIGINT and SIGQUIT in the app, which not
# every shell lets `trap` undo: that is why a SIGINT is passed on as DRAIN_STOP_SIGNAL, never as itself.
{ (trap - INT QUIT; exec "$@" <&9 9<&-) & } 9<&0
drain_app=$!
wait_for "$drain_app"
