# shellcheck shell=bash disable=SC2034
# Options of sbatch for every job. Left empty, all work is done on this machine. For example:
#   slurm=(partition=batch time=2-00:00:00 mem=48G cpus-per-task=8 gpu.partition=gpu)
slurm=()

# The command that the run itself is started under, such as (nice -n 10). `env` just runs it.
launcher=(env)
