#!/bin/sh
# The backends' health, as a part of HAProxy's `show stat`. For UDP, watch.pl has the last word.
echo '# pxname,svname,status,check_status'
perl /var/lib/mooring/current/watch.pl ask 'show stat -1 4 -1' | grep '^[0-9a-f]*-tcp-' | cut -d, -f1,2,18,37
cat /run/mooring/udp-health 2>/dev/null
exit 0
