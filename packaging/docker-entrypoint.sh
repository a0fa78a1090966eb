#!/bin/sh
# A flag or a command of duemq goes to duemq. Anything else, such as rabbitmq-server or sh, runs as it is.
set -e
if [ $# = 0 ] || [ "${1#-}" != "$1" ] || duemq help "$1" >/dev/null 2>&1; then
    set -- duemq "$@"
fi
exec "$@"
