# shellcheck shell=bash disable=SC2034
# The command that the whole run is started under, such as (nice -n 10). `env` just runs it.
launcher=(env)
