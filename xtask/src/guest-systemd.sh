#!/bin/busybox sh
# A unit's sandbox needs a real root, which the initial one is not.
if [ ! -e /moved ]; then
    busybox mkdir /new
    busybox mount -t tmpfs -o mode=755 tmpfs /new
    for entry in /*; do [ "$entry" = /new ] || busybox cp -a "$entry" /new; done
    busybox touch /new/moved
    exec busybox switch_root /new /init
fi
cat > /etc/systemd/system/job.service <<UNIT
[Service]
ExecStart=/bin/sh /job
StandardOutput=tty
UNIT
exec /lib/systemd/systemd --unit=job.service --show-status=no
