#!/usr/bin/env bash
# neutral.sh VENV COMMAND...: runs COMMAND on a host "node0", with this repository, Python and the
# packages of VENV under /opt. Stacks hold paths, and these say nothing of the recording machine.
# Start it with `unshare --map-root-user --mount --uts`.
set -euo pipefail
[ "$(readlink /proc/self/ns/mnt)" != "$(readlink /proc/$PPID/ns/mnt 2> /dev/null)" ] \
  || { echo "neutral.sh needs namespaces of its own" >&2; exit 2; }
root=$(cd "$(dirname "$0")/.." && pwd)
packages=$(echo "$1"/lib/python3*/site-packages)
base=$("$1/bin/python" -c "import sys; print(sys.base_prefix)")
shift
hostname node0
mount -t tmpfs none /opt
mkdir /opt/python /opt/tracecorr
mount --rbind "$base" /opt/python
mount --rbind "$root" /opt/tracecorr
/opt/python/bin/python3 -m venv --without-pip /opt/venv
mount --rbind "$packages" /opt/venv/lib/python3*/site-packages
cd /opt/tracecorr
PATH=/opt/venv/bin:$PATH PYTHONPATH=$PWD:$PWD/collectors STANDIN_BUILDS=/opt exec "$@"
