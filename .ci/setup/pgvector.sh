#!/bin/sh
# Installs a PostgreSQL with pgvector, which Debian 12 lacks, for the example assistant. Needs micromamba.
# Not under .tools: as root the server runs as `nobody`, who may be unable to enter the checkout.
set -eu
[ -f /opt/ragtrace-pgvector/share/extension/vector.control ] ||
  micromamba create --yes --quiet --prefix /opt/ragtrace-pgvector --channel conda-forge postgresql pgvector
