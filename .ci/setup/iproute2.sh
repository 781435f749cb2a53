#!/bin/sh
# Installs Debian's iproute2, with which a test makes several hosts out of network namespaces.
set -eu
command -v ip >/dev/null && exit
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends iproute2
