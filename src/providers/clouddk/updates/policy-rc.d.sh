#!/bin/sh
# Written by Mooring, which reverts edits.
# A package's scripts may only start HAProxy. A restart would end its connections, and their reload
# would lose the backends' health. APT runs /usr/local/lib/mooring/reload-haproxy afterwards.
case " $* " in
  *" haproxy start "* | *" haproxy.service start "*) ;;
  *" haproxy "* | *" haproxy.service "*) exit 101 ;;
esac
if [ -x /usr/sbin/policy-rc.d.before-mooring ]; then
  exec /usr/sbin/policy-rc.d.before-mooring "$@"
fi
# invoke-rc.d puts an action in brackets if the service is disabled, and refuses it by default.
case " $* " in *" ("*") "*) exit 101 ;; esac
