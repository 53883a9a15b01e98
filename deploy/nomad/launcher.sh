#!/bin/sh
# Usage: sh launcher.sh COMMAND [ARGUMENT...]
#
# Holds the app's stop signal back until drain-agent has drained. Nomad stops an allocation's leader first,
# but a restart signals the app at once, and sometimes the app alone.
#
# DRAIN_STOP_SIGNAL is the signal that stops the app, TERM by default. It starts a drain, as TERM and INT do.
# `auto` is for an image whose stop signal is not known: TERM, INT, QUIT and WINCH each start a drain, and
# the app gets the one that came.
#
# It needs only the shell's builtins. Its variables have a prefix, so as to overwrite none of the app's.

[ $# -gt 0 ] || { echo "launcher: give the app's command as arguments" >&2; exit 2; }
drain_dir=${DRAIN_CONTROL_DIR:-$NOMAD_ALLOC_DIR/drain-agent}
drain_signal=${DRAIN_STOP_SIGNAL:-TERM}
drain_signal=${drain_signal#SIG}
drain_triggers="TERM INT $drain_signal"
[ "$drain_signal" = auto ] && drain_triggers="TERM INT QUIT WINCH"
drain_app= drain_listener= drain_unasked=

# Opened for reading too, a FIFO never blocks, even with no agent behind it.
tell_agent() {
  [ -p "$drain_dir/commands" ] && echo "$1 launcher" 1<>"$drain_dir/commands"
}

# The agent holds this FIFO open until it is drained or dead. It writes a line to hand over sooner.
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

can_sleep() {
  command -v sleep >/dev/null
}

wait_until_drained() {
  if can_sleep && read -r drain_seconds <"$drain_dir/timeout"; then
    sleep $((drain_seconds + 1)) &
    drain_timer=$!
    (read_until_drained; kill -s KILL "$drain_timer") &
    wait_for "$drain_timer" && kill -s KILL $! && echo "launcher: gave up waiting for drain-agent" >&2
  else
    read_until_drained &
  fi
  wait_for $!
}

begin_stop() {
  trap '' $drain_triggers VTALRM
  drain_app=${drain_app:-$!}
  [ "$drain_app" != "$drain_listener" ] || exit 143 # the app has not been started
  # The file `hold` keeps an agent that restarts from putting this app back in service as it shuts down.
  [ -f "$drain_dir/hold" ] && echo held >"$drain_dir/hold"
}

drain_and_signal() {
  begin_stop
  tell_agent drain && [ -p "$drain_dir/draining" ] && wait_until_drained
  kill -s "$1" "$drain_app" 2>/dev/null
  drain_woken=1
}

# In a stop, Nomad signals this task only after the agent has exited. So the agent says when it wants the
# app to close the remaining connections itself. It may not have made its FIFO yet.
listen_for_handover() {
  until [ -p "$drain_dir/handover" ] && [ -w "$drain_dir/handover" ]; do sleep 1; done
  while read -r drain_line; do kill -s VTALRM $$; done <>"$drain_dir/handover"
}

take_handover() {
  begin_stop
  drain_unasked=1
  trap 'drain_unasked= drain_woken=1' $drain_triggers
  kill -s "$drain_signal" "$drain_app" 2>/dev/null
  drain_woken=1
}

# Nomad counts a task that exits before its stop signal as crashed, so after a hand-over this waits for that
# signal. The wait is limited, because no signal comes if only the agent is restarted.
wait_for_own_signal() {
  read_until_drained &
  trap 'kill -s KILL $! 2>/dev/null; wait $! 2>/dev/null; exit "$drain_status"' $drain_triggers
  wait_for $!
  can_sleep || return
  sleep 4 &
  wait_for $!
}

for drain_other in HUP QUIT USR1 USR2 ALRM WINCH TTIN TTOU; do
  trap "kill -s $drain_other \$drain_app 2>/dev/null; drain_woken=1" "$drain_other"
done
for drain_trigger in $drain_triggers; do
  drain_passed=$drain_signal
  [ "$drain_signal" = auto ] && drain_passed=$drain_trigger
  trap "drain_and_signal $drain_passed" "$drain_trigger" ||
    { echo "launcher: DRAIN_STOP_SIGNAL names no signal" >&2; exit 2; }
done

if [ "$drain_signal" != auto ] && { [ -w "$drain_dir/handover" ] || can_sleep; }; then
  trap take_handover VTALRM
  trap '{ kill -s KILL $drain_listener; wait $drain_listener; } 2>/dev/null' EXIT
  listen_for_handover >/dev/null 2>&1 &
  drain_listener=$!
fi

[ -s "$drain_dir/hold" ] && true >"$drain_dir/hold"
tell_agent resume

# `&` would give the app /dev/null as its input. It also ignores SIGINT and SIGQUIT in the app, which not
# every shell lets `trap` undo. So a SIGINT is passed on as DRAIN_STOP_SIGNAL, unless that is `auto`.
{ (trap - INT QUIT; exec "$@" <&9 9<&-) & } 9<&0
drain_app=$!
wait_for "$drain_app"
drain_status=$?
[ "$drain_unasked" ] && wait_for_own_signal
exit "$drain_status"
